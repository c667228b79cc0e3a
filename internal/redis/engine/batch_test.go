package engine

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/outage"
)

// goOut does to a batch what go-redis does when it writes the pipeline.
func goOut(b *batch) error {
	_, err := (*sendCounter)(b).MarshalBinary()
	return err
}

func TestCallsShareABatchWhileItsDeadlineIsNearTheirOwn(t *testing.T) {
	for after, shares := range map[time.Duration]bool{
		-10 * time.Millisecond: false, // the batch would outlast it
		-time.Millisecond:      true,
		299 * time.Millisecond: true,
		300 * time.Millisecond: false,
	} {
		withNode(t, func(t *testing.T, n *node) {
			first, second := enqueue(n, callFor(Query)), n.store.newCallState(t.Context(), callFor(Query))
			second.deadline = first.deadline.Add(after)
			n.store.submit(&second, nil, nil)
			assert.Equal(t, shares, first.batch == second.batch, after)
		})
	}
}

func TestABatchIsBoundedInCallsAndBytes(t *testing.T) {
	for size, calls := range map[int]int{1: maxBatchCalls, 60_000: 5, bulkyBytes + 1: 1} {
		withNode(t, func(t *testing.T, n *node) {
			call := Call{Script: testScript, Key: string(make([]byte, size))}
			first := enqueue(n, call)
			for range maxBatchCalls {
				enqueue(n, call)
			}
			assert.Equal(t, calls, first.batch.calls, size)
		})
	}
}

func TestACallEndsAtItsBatchsDeadline(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		began := time.Now()
		_, err := n.store.Do(t.Context(), callFor(Query))
		assert.Equal(t, n.store.config.Timeout, time.Since(began))
		require.ErrorIs(t, err, outage.ErrUnavailable)
		assert.NotErrorIs(t, err, context.DeadlineExceeded, "the caller's context has not ended")
	})
}

func TestABatchCannotGoOutAfterItsDeadline(t *testing.T) {
	withNode(t, func(t *testing.T, n *node) {
		b := enqueue(n, callFor(Query)).batch
		require.NoError(t, goOut(b))
		<-b.ctx.Done()
		assert.Error(t, goOut(b))
	})
}

func TestAClaimIsUndoneIfItMayHaveLandedUnknownToItsCaller(t *testing.T) {
	won, refused := answer{reply: Reply{Code: 1}, definite: true}, answer{definite: true}
	answered := func(a answer) func(*batch) {
		return func(b *batch) {
			_ = goOut(b)
			b.answers = []answer{a}
			b.finish(nil)
		}
	}
	resent := func(a answer) func(*batch) {
		return func(b *batch) {
			_ = goOut(b)
			b.earlierCopies = 1
			answered(a)(b)
		}
	}
	for name, c := range map[string]struct {
		send                 func(*batch)
		callerLeaves         bool
		wins, resent, undone bool
	}{
		"it wins":                        {send: answered(won), wins: true},
		"it is refused":                  {send: answered(refused)},
		"it never goes out":              {send: func(*batch) {}},
		"Redis rejects it":               {send: answered(answer{err: errors.New("OOM"), definite: true})},
		"no answer comes":                {send: func(b *batch) { _ = goOut(b) }, undone: true},
		"the connection breaks":          {send: answered(answer{err: errors.New("EOF")}), undone: true},
		"the whole batch fails":          {send: func(b *batch) { _ = goOut(b); b.finish(errors.New("EOF")) }, undone: true},
		"the replicas do not confirm":    {send: answered(answer{err: errors.New("0 of 1")}), undone: true},
		"its second copy wins":           {send: resent(won), wins: true, resent: true},
		"its second copy is refused":     {send: resent(refused), resent: true, undone: true},
		"it wins after its caller left":  {send: answered(won), callerLeaves: true, undone: true},
		"it loses after its caller left": {send: answered(refused), callerLeaves: true},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(t *testing.T, n *node) {
				ctx, leave := context.WithCancel(t.Context())
				defer leave()
				undo := Call{Script: testScript, Key: "k", Args: [4]string{"undo"}}
				replies := make(chan Reply, 1)
				go func() {
					reply, _ := n.store.Claim(ctx, callFor(LockClaim), func() Call { return undo })
					replies <- reply
				}()
				synctest.Wait()
				b := n.ordinary.next(nil)
				if c.callerLeaves {
					leave()
					synctest.Wait()
				}
				c.send(b)
				reply := <-replies
				synctest.Wait()

				assert.Equal(t, c.wins, reply.Wrote())
				assert.Equal(t, c.resent, reply.Resent)
				require.Equal(t, c.undone, len(n.ordinary.queue) == 1)
				if c.undone {
					assert.Equal(t, undo.Args, n.ordinary.queue[0].entries[0].Args)
				}
				assert.Equal(t, c.undone, n.store.pending.Close() != nil, "only an undo is left pending")
			})
		})
	}
}
