package ops

import (
	"context"
	_ "embed"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/runner"
)

// Need says whether a write goes through once Redis has reached its maxmemory. If it refused them all,
// the jobs that fill it could never end, and so never make room.
type Need int

const (
	// NewWork is refused.
	NewWork Need = iota
	// ForJob is new work that a running job asks for, and cannot end without. It may take a quarter more
	// than maxmemory, and no more, since one job can start any number of others.
	ForJob
	// UnderWay belongs to work that was accepted, and always goes through.
	UnderWay
)

// NeedOf returns the need of new work under ctx.
func NeedOf(ctx context.Context) Need {
	switch {
	case record.InDelivery(ctx):
		return UnderWay
	case runner.InJob(ctx):
		return ForJob
	}
	return NewWork
}

//go:embed full.lua
var fullLua string

// Scripts is one operation, by Need. Each has a script of its own, because the engine merges
// a script's calls, and Redis refuses none of them once one has written.
type Scripts [UnderWay + 1]*engine.Script

// NewScripts is engine.NewScript for each Need.
func NewScripts(lua string, arity int, traits engine.Traits) Scripts {
	return Scripts{
		NewWork:  engine.NewScript(lua, arity, traits),
		ForJob:   engine.NewScript(lua+"local allowance = 1.25\n"+fullLua, arity, traits),
		UnderWay: engine.NewScript(lua+"local allowance\n"+fullLua, arity, traits),
	}
}

// IsFull reports whether Redis has refused a write for lack of memory.
func IsFull(err error) bool { return err != nil && strings.Contains(err.Error(), "OOM ") }
