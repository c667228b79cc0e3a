package once_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
)

// countingTakes is a process's view of a store in memory.
type countingTakes struct {
	*recordtest.Memory
	takes atomic.Int32
}

func (c *countingTakes) Take(ctx context.Context, wants []record.Want) ([]record.Due, error) {
	c.takes.Add(1)
	return c.Memory.Take(ctx, wants)
}

func TestIdleWorkersAskTwiceASecondAndBeginWithinOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, began := &countingTakes{Memory: recordtest.NewMemory()}, make(chan time.Time, 1)
		var jobs []once.AnyJob
		var last *once.Job[int, bool]
		for i := range 50 {
			last = once.Define(fmt.Sprint(i), func(context.Context, int) (bool, error) { began <- time.Now(); return true, nil })
			jobs = append(jobs, last)
		}
		runWorkers(t, record.NewHandle(backend, report.New(), ""), jobs...)
		time.Sleep(time.Minute - time.Millisecond)
		assert.EqualValues(t, 120, backend.takes.Load())

		time.Sleep(2 * time.Millisecond)
		started := time.Now()
		require.NoError(t, last.Start(t.Context(), record.NewHandle(backend.Memory, report.New(), ""), "from another process", 1))
		assert.Less(t, (<-began).Sub(started), time.Second)
	})
}
