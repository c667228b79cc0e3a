package runner_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
)

func handleOf(backend record.Backend) once.Store {
	return runner.NewHandle(backend, newStore(backend).Reporter, "")
}

// workFor runs a worker for that long.
func workFor(t *testing.T, m *recordtest.Memory, d time.Duration, job once.AnyJob) {
	ctx, stop := context.WithTimeout(t.Context(), d)
	defer stop()
	require.NoError(t, once.Work(ctx, handleOf(m), job))
}

// recording returns a job that notes its inputs.
func recording(inputs *[]int, option once.Option) *once.Job[int, int] {
	return once.Define("index", func(_ context.Context, in int) (int, error) {
		*inputs = append(*inputs, in)
		return in, nil
	}, option)
}

// overtaken has another server deliver a job's messages just before it first reads them.
type overtaken struct {
	*recordtest.Memory
	done bool
}

func (o *overtaken) Messages(ctx context.Context, id string) ([]record.Message, error) {
	if !o.done {
		o.done = true
		if _, err := newStore(o.Memory).Deliver(ctx, id); err != nil {
			return nil, err
		}
	}
	return o.Memory.Messages(ctx, id)
}

func TestCancelDoesNotMissAStartThatIsBeingDelivered(t *testing.T) {
	inMemory(t, "Latest", func(t *testing.T, m *recordtest.Memory) {
		var inputs []int
		job := recording(&inputs, once.Latest())
		for in := range 2 { // first there is no record, and then that of a cancelled run
			require.NoError(t, job.Start(t.Context(), handleOf(m), id, in))
			require.NoError(t, once.Cancel(t.Context(), handleOf(&overtaken{Memory: m}), job.RecordID(id)))
			workFor(t, m, time.Minute, job)
			assert.Empty(t, inputs)
		}
	})
}

// entryless stores a job's record, and dies before the entry's second write. Workers have removed the first as an orphan.
type entryless struct{ *recordtest.Memory }

func (e entryless) SwapDue(ctx context.Context, id string, previous, next *record.Record, _ time.Duration) (record.Due, bool, error) {
	swapped, _ := e.Swap(ctx, id, previous, next)
	return record.Due{}, swapped, outage.ErrUnavailable
}

func TestARunIsDueThoughItsDeliveryDiedBeforeTheEntry(t *testing.T) {
	inMemory(t, "Latest", func(t *testing.T, m *recordtest.Memory) {
		var inputs []int
		job := recording(&inputs, once.Latest())
		require.NoError(t, job.Start(t.Context(), handleOf(m), id, 1))
		_, err := newStore(entryless{m}).Deliver(t.Context(), job.RecordID(id))
		require.ErrorIs(t, err, outage.ErrUnavailable)
		workFor(t, m, time.Minute, job)
		assert.Equal(t, []int{1}, inputs)
	})
}

// cancelledRun returns a Unique job whose run with the input 1 is cancelled, and has yet to end.
func cancelledRun(t *testing.T, m *recordtest.Memory, written *[]int) *once.Job[int, int] {
	job := once.Define("index", func(ctx context.Context, in int) (int, error) {
		write := func(context.Context) (int, error) { *written = append(*written, in); return in, nil }
		if _, err := once.Step(ctx, "write", write, once.NoUndo()); err != nil {
			return 0, err
		}
		return 0, once.RetryAfter(time.Hour, nil)
	}, once.Unique(0))
	require.NoError(t, job.Start(t.Context(), handleOf(m), id, 1))
	workFor(t, m, time.Second, job)
	require.NoError(t, once.Cancel(t.Context(), handleOf(m), job.RecordID(id)))
	return job
}

func TestAUniqueStartFollowsACancelledRunThatHasAWake(t *testing.T) {
	inMemory(t, "Unique", func(t *testing.T, m *recordtest.Memory) {
		var written []int
		job := cancelledRun(t, m, &written)
		m.Commit(record.Message{Name: "index", ID: job.RecordID(id)}, 0)

		require.NoError(t, job.Start(t.Context(), handleOf(m), id, 2))
		workFor(t, m, time.Minute, job)
		assert.Equal(t, []int{1, 2}, written)
	})
}

// unconfirmedInbox is a Cluster in which the primary of the entries and messages has lost its replica.
type unconfirmedInbox struct{ *recordtest.Memory }

func (u unconfirmedInbox) Post(ctx context.Context, m record.Message, wait time.Duration) (bool, error) {
	_, _ = u.Memory.Post(ctx, m, wait)
	return false, outage.ErrUnavailable
}

func (unconfirmedInbox) Schedule(context.Context, string, string, time.Duration) (record.Due, error) {
	return record.Due{}, outage.ErrUnavailable
}

func TestAUniqueStartIsNoDuplicateOfOneThatCouldYetBeLost(t *testing.T) {
	inMemory(t, "Unique", func(t *testing.T, m *recordtest.Memory) {
		job := cancelledRun(t, m, new([]int))
		for _, in := range []int{2, 3} {
			require.ErrorIs(t, job.Start(t.Context(), handleOf(unconfirmedInbox{m}), id, in), once.ErrUnavailable)
		}
	})
}

func TestAttemptsOfARunThatWaitsForAnOperatorDoNotOverlap(t *testing.T) {
	inMemory(t, "Latest", func(t *testing.T, m *recordtest.Memory) {
		inside := make(chan struct{}, 2)
		job := once.Define("index", func(ctx context.Context, _ int) (int, error) {
			inside <- struct{}{}
			assert.Len(t, inside, 1)
			time.Sleep(5 * time.Second)
			<-inside
			return once.Step(ctx, "write", func(context.Context) (int, error) { return 0, errors.New("no answer") })
		}, once.Latest())
		require.NoError(t, job.Start(t.Context(), handleOf(m), id, 1))
		go func() { _ = once.Work(t.Context(), handleOf(m), job) }()
		for range 20 {
			advance(time.Second)
			require.NoError(t, once.Wake(t.Context(), handleOf(m), job.RecordID(id)))
		}
		t.Cleanup(func() { advance(time.Minute) }) // the last attempt ends
	})
}

// slowDiscard's deliveries discard their messages only when the test says.
type slowDiscard struct {
	*recordtest.Memory
	messages []record.Message
}

func (s *slowDiscard) Discard(_ context.Context, messages []record.Message) error {
	s.messages = messages
	return nil
}

func TestAWakeThatCommitsLateIsNotLostToOneThatWasDelivered(t *testing.T) {
	inMemory(t, "during an attempt", func(t *testing.T, m *recordtest.Memory) {
		attempts, slow := 0, &slowDiscard{Memory: m}
		wake := record.Message{Name: "paid", ID: record.JobID("paid", id)}
		job := once.Define("paid", func(context.Context, int) (int, error) {
			if attempts++; attempts == 2 {
				m.Commit(wake, time.Minute)
				_, err := newStore(m).Deliver(t.Context(), wake.ID)
				require.NoError(t, errors.Join(err, m.Discard(t.Context(), slow.messages)))
			}
			return 0, once.RetryAfter(time.Hour, nil)
		})
		_, _ = job.Do(t.Context(), handleOf(m), id, 1) // it waits
		m.Commit(wake, 0)
		_, err := newStore(slow).Deliver(t.Context(), wake.ID)
		require.NoError(t, err)
		_, _ = job.Do(t.Context(), handleOf(m), id, 1)

		workFor(t, m, time.Second, job)
		assert.Equal(t, 3, attempts)
	})
}

// deaf cannot read messages while a run that has ended is in its store.
type deaf struct{ *recordtest.Memory }

func (d deaf) Messages(ctx context.Context, id string) ([]record.Message, error) {
	if found, _ := record.ReadOrNil(ctx, d.Memory, id); found != nil && !found.HasOpenJob() {
		return nil, outage.ErrUnavailable
	}
	return d.Memory.Messages(ctx, id)
}

func TestAStartThatWaitedForARunFollowsThoughItsAttemptCouldNotDeliver(t *testing.T) {
	inMemory(t, "Latest", func(t *testing.T, m *recordtest.Memory) {
		var inputs []int
		job := once.Define("index", func(ctx context.Context, in int) (int, error) {
			_, err := once.Step(ctx, "write", func(context.Context) (int, error) { return in, nil })
			if inputs = append(inputs, in); len(inputs) == 1 {
				err = once.RetryAfter(time.Hour, nil)
			}
			return in, err
		}, once.Latest())
		for _, in := range []int{1, 2} {
			require.NoError(t, job.Start(t.Context(), handleOf(m), id, in))
			workFor(t, m, time.Second, job)
		}
		require.NoError(t, once.Wake(t.Context(), handleOf(m), job.RecordID(id)))
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		require.NoError(t, once.Work(ctx, handleOf(deaf{m}), job))
		workFor(t, m, 15*time.Second, job)
		assert.Equal(t, []int{1, 1, 2}, inputs)
	})
}

func TestARepeatedStartLeavesAJobAheadOfTheRetries(t *testing.T) {
	inMemory(t, "delayed", func(t *testing.T, m *recordtest.Memory) {
		var order []string
		job := once.Define("index", func(_ context.Context, in string) (int, error) {
			order = append(order, in)
			return 0, errors.New("not now")
		}, once.WithWorkers(1))
		for range 2 {
			require.NoError(t, job.Start(t.Context(), handleOf(m), id, "new", once.WithDelay(time.Hour)))
		}
		workFor(t, m, time.Second, job)
		_, _ = job.Do(t.Context(), handleOf(m), "other", "retry")
		time.Sleep(time.Hour)
		workFor(t, m, 100*time.Millisecond, job)
		assert.Equal(t, []string{"retry", "new", "retry"}, order)
	})
}
