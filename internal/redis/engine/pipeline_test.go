package engine

import (
	"errors"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
)

// redisError is an error as Redis answers it.
type redisError string

func (e redisError) Error() string { return string(e) }
func (redisError) RedisError()     {}

func TestCallsOfOneScriptShareARun(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		other := Call{Script: NewScript("local function op(key) return 0 end", 0, 0), Key: "k"}
		b := enqueue(n, callFor(LockClaim)).batch
		withdrawn := enqueue(n, callFor(LockClaim))
		enqueue(n, other)
		enqueue(n, callFor(Ending))
		n.ordinary.withdraw(b, withdrawn.index)
		runs := func() (entries [][]int) {
			for _, r := range b.plan(rules{}, make([]answer, len(b.entries))).runs {
				entries = append(entries, r.entries)
			}
			return entries
		}
		assert.Equal(t, [][]int{{0, 3}, {2}}, runs())
		n.store.oneKeyScripts.Store(true)
		assert.Equal(t, [][]int{{0}, {2}, {3}}, runs())
	})
}

func TestTheRulesRefuseOnlyWhatTheyName(t *testing.T) {
	calls := []Call{callFor(LockClaim), callFor(RecordClaim), callFor(Ending), callFor(Renewal), {Script: NewScript("", 0, 0)}}
	refused := func(r rules) (refused []bool) {
		for _, call := range calls {
			refused = append(refused, r.refusalOf(&call) != nil)
		}
		return refused
	}
	assert.Equal(t, []bool{true, false, false, false, false}, refused(rules{lockRefusal: ErrUnsafe}))
	assert.Equal(t, []bool{false, true, false, false, false}, refused(rules{recordRefusal: ErrUnsafe}))
	assert.Equal(t, []bool{true, true, true, true, false}, refused(rules{writeRefusal: errUnverified}))
}

func TestAnErrorSaysWhetherTheCallMayHaveRun(t *testing.T) {
	for _, c := range []struct {
		err    error
		calls  int
		mayRun bool
	}{
		{redisError("OOM command not allowed"), 1, false},
		{redisError("MOVED 1 127.0.0.1:1"), 1, false},
		{redisError("NOPERM No permissions to access a key"), 1, false},
		{redisError("NOPERM User has no permissions to run the 'select' command"), 1, true},
		{redisError("ERR user_script:3: failed"), 1, true},
		{errors.New("EOF"), 1, true},
		{redisError("OOM command not allowed"), 2, true}, // the first may have fitted
		{redisError("NOSCRIPT No matching script"), 2, false},
		{redisError("CROSSSLOT Keys don't hash to the same slot"), 2, false},
	} {
		r, answers := run{entries: []int{0, 1}[:c.calls], cmd: goredis.NewCmdResult(nil, c.err)}, make([]answer, c.calls)
		r.distribute(answers)
		for _, a := range answers {
			assert.Equal(t, c.err, a.err)
			assert.Equal(t, c.mayRun, !a.definite, "%v, %d calls", c.err, c.calls)
		}
	}
}
