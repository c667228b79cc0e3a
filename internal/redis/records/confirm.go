package records

import (
	"context"
	_ "embed"
	"fmt"
	"strconv"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
)

var (
	//go:embed confirm.lua
	confirmLua    string
	confirmScript = ops.NewScripts(confirmLua, 1, engine.Confirmed)[ops.UnderWay]
)

// freeKey is the time to live that Redis gives a key which does not exist.
const freeKey = -2

// Confirm implements record.Scheduler.
func (b *Backend) Confirm(ctx context.Context, id string) error {
	reply, err := b.confirm(ctx, engine.RecordClaim, id, 1)
	if err == nil && reply.Number == freeKey {
		return fmt.Errorf("%w: the record has gone since it was read", outage.ErrUnavailable)
	}
	return err
}

// ReadConfirmed implements record.Scheduler.
func (b *Backend) ReadConfirmed(ctx context.Context, id string) (*record.Record, error) {
	reply, err := b.confirm(ctx, engine.Query, id, ops.Whole)
	if err != nil || reply.Number == freeKey {
		return nil, err
	}
	return b.decode(id, reply.Text, reply.TTL())
}

func (b *Backend) confirm(ctx context.Context, purpose engine.Purpose, id string, size int) (engine.Reply, error) {
	return b.Engine.Do(ctx, engine.Call{Script: confirmScript, Purpose: purpose, Key: b.key(id), Args: [4]string{strconv.Itoa(size - 1)}})
}
