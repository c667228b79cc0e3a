package engine

import (
	"crypto/fips140"
	_ "embed"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

var (
	//go:embed batch.lua
	batchLua string
	//go:embed wake.lua
	wakeLua string
)

// Traits tell the engine how to carry a script's calls.
type Traits uint8

const (
	// Confirmed means that a positive Reply.Code counts only once the replicas and the append-only file have the write.
	Confirmed Traits = 1 << iota
	// Wakes gives the script wake(key), which tells the key's waiters to try again.
	Wakes
)

// Script is an operation on one key. One key is all that Cluster serves without
// fail while a slot moves. An operation must be safe to run twice, and a second
// run must write again if the first did, or WAIT would confirm nothing.
type Script struct {
	source, sha string
	arity       int
	traits      Traits
}

// NewScript prepares Lua that defines "local function op(key, ...)" with arity
// further arguments. It returns a code, or a code, a number and a text. The
// code is positive if the operation wrote.
func NewScript(lua string, arity int, traits Traits) *Script {
	source := "local finish\n" + lua + batchLua
	if traits&Wakes != 0 {
		source = wakeLua + source
	}
	s := &Script{source: source, arity: arity, traits: traits}
	// Redis names a script by its SHA-1, which protects nothing here. GODEBUG=fips140=only would panic at it.
	fips140.WithoutEnforcement(func() { s.sha = goredis.NewScript(source).Hash() })
	return s
}

// Purpose decides when a call is refused, and what it may queue behind.
type Purpose uint8

// The purposes before Ending are new work, which a lane refuses under overload.
const (
	Query Purpose = iota
	LockClaim
	RecordClaim
	// Repeat sends an undo again that has landed once, and is the first to be refused.
	Repeat
	// Ending serves work that is under way, as its result or release does.
	Ending
	// Renewal has a lane of its own.
	Renewal
)

func (p Purpose) isNewWork() bool { return p < Ending }

// Call is one run of a script.
type Call struct {
	Script  *Script
	Purpose Purpose
	Bulky   bool // its reply is large, and would hold up the others in a pipeline
	Key     string
	Args    [4]string
}

func (c *Call) size() int {
	size := len(c.Key)
	for _, arg := range c.Args {
		size += len(arg)
	}
	return size
}

// Reply is what a script returned.
type Reply struct {
	Code   int64
	Number int64
	Text   string
	Resent bool // an earlier copy of the call may have run too
}

// Wrote reports whether the operation took effect.
func (r Reply) Wrote() bool { return r.Code > 0 }

// TTL reads Number as a key's time to live. It is negative if the key has none.
func (r Reply) TTL() time.Duration { return time.Duration(r.Number) * time.Millisecond }

// nextReply takes one reply off the list that batch.lua has returned.
func nextReply(list []any) (reply Reply, rest []any, ok bool) {
	if len(list) == 0 {
		return reply, nil, false
	}
	if reply.Code, ok = list[0].(int64); ok || len(list) < 3 {
		return reply, list[1:], ok
	}
	reply.Text, _ = list[0].(string)
	reply.Code, ok = list[1].(int64)
	reply.Number, _ = list[2].(int64)
	return reply, list[3:], ok
}

// Millis renders a TTL for a script, rounded up so that a key never ends early.
func Millis(d time.Duration) string { return strconv.FormatInt(max(d-1, 0).Milliseconds()+1, 10) }
