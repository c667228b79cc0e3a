package batch_test

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/sql/batch"
)

const sendTime = time.Second

// doubler doubles numbers, in sendTime of a synctest bubble's clock for each set.
type doubler struct {
	batch.Queue[int, int]
	t       *testing.T
	callers sync.WaitGroup

	mu   sync.Mutex
	sent [][]int
}

func inBubble(t *testing.T, test func(t *testing.T, d *doubler)) {
	synctest.Test(t, func(t *testing.T) {
		d := &doubler{t: t}
		d.MaxCalls, d.Closed = 3, t.Context().Done()
		d.Send = func(_ context.Context, set []int) (results []int) {
			d.mu.Lock()
			d.sent = append(d.sent, set)
			d.mu.Unlock()
			time.Sleep(sendTime)
			for _, n := range set {
				results = append(results, 2*n)
			}
			return results
		}
		test(t, d)
		time.Sleep(time.Hour)
	})
}

// arrive has a caller for each number come, in that order.
func (d *doubler) arrive(numbers ...int) {
	for _, n := range numbers {
		d.callers.Go(func() {
			result, err := d.Do(context.Background(), n)
			assert.Equal(d.t, []any{2 * n, nil}, []any{result, err})
		})
		synctest.Wait()
	}
}

func (d *doubler) after(wait time.Duration) [][]int {
	time.Sleep(wait)
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.sent
}

func TestCallsThatComeMeanwhileLeaveTogetherAndSorted(t *testing.T) {
	inBubble(t, func(t *testing.T, d *doubler) {
		d.Compare = cmp.Compare[int]
		d.arrive(9, 3, 1, 2, 5, 4)
		assert.Equal(t, [][]int{{9}}, d.after(0))
		assert.Equal(t, [][]int{{9}, {1, 2, 3}}, d.after(sendTime))
		assert.Equal(t, [][]int{{9}, {1, 2, 3}, {4, 5}}, d.after(sendTime))
	})
}

func TestASetHasAtMostMaxSizeUnlessItIsOneCall(t *testing.T) {
	inBubble(t, func(t *testing.T, d *doubler) {
		d.Size, d.MaxSize = func(n int) int { return n }, 10
		d.Add(4, 6, 1, 50, 2, 3)
		assert.Equal(t, [][]int{{4, 6}, {1}, {50}, {2, 3}}, d.after(time.Minute))
		d.Add(7)
		assert.Len(t, d.after(0), 5)
	})
}

func TestWithMaxWaitASlowSetHoldsUpNoOtherForLong(t *testing.T) {
	inBubble(t, func(t *testing.T, d *doubler) {
		d.SideBySide, d.MaxWait = 2, sendTime/10
		d.arrive(1, 2, 3)
		assert.Equal(t, [][]int{{1}, {2}}, d.after(0))
		assert.Equal(t, [][]int{{1}, {2}, {3}}, d.after(d.MaxWait))
		d.arrive(4, 5, 6)
		assert.Equal(t, [][]int{{1}, {2}, {3}, {4}}, d.after(0), "the slow ones count no longer")
		assert.Equal(t, [][]int{{1}, {2}, {3}, {4}, {5, 6}}, d.after(d.MaxWait))
		d.arrive(7, 8, 9, 10, 11)
		assert.ElementsMatch(t, [][]int{{7, 8, 9}, {10, 11}}, d.after(d.MaxWait)[5:])
	})
}

func TestACallerWhoLeavesLearnsWhetherItsCallHas(t *testing.T) {
	inBubble(t, func(t *testing.T, d *doubler) {
		d.Grace = sendTime / 4
		within := func(limit time.Duration) error {
			d.Add(1)
			d.Add(2)
			defer time.Sleep(time.Minute)
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			_, err := d.Do(ctx, 3)
			return err
		}
		require.ErrorIs(t, within(sendTime/2), batch.ErrWithdrawn)
		require.ErrorAs(t, within(3*sendTime/2), new(batch.AbandonedError))
		require.NoError(t, within(2*sendTime-d.Grace/2))
		assert.Equal(t, [][]int{{1}, {2}, {1}, {2, 3}, {1}, {2, 3}}, d.after(0))
	})
}

func TestASetOfOneHasItsCallersContext(t *testing.T) {
	inBubble(t, func(t *testing.T, d *doubler) {
		double := d.Send
		d.Send = func(ctx context.Context, set []int) []int {
			assert.Equal(t, set[0] == 2, ctx == t.Context())
			return double(ctx, set)
		}
		d.Add(1)
		result, err := d.Do(t.Context(), 2)
		assert.Equal(t, []any{4, nil}, []any{result, err})
	})
}

func TestCallsThatAreReadyTogetherLeaveInFewSets(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // on more, the others might have yet to run
	inBubble(t, func(t *testing.T, d *doubler) {
		const burst = 100
		d.MaxCalls, d.SideBySide = burst, burst
		for n := range burst {
			d.callers.Go(func() { _, _ = d.Do(t.Context(), n) })
		}
		assert.Less(t, len(d.after(0)), burst/2)
	})
}
