package redis_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

// The two tests that load the machine do not run beside the others, whose failure detectors they would upset.

func TestOverloadIsShedAndEnds(t *testing.T) {
	const clients, wanted = 5000, 4000
	network := redistest.NewNetwork(t)
	server := network.Start()
	store := testkit.Open(t, server.URL())
	held, err := lock.TryAcquire(t.Context(), store.Store, "held")
	require.NoError(t, err)
	network.Disturb(redistest.Trouble{ReplyDelay: 500 * time.Millisecond}, redistest.From(redistest.Local))

	var served, shed, timedOut atomic.Int64
	began := time.Now()
	goesOn := func() bool { // for a lease at least, so that the lock depends on renewals that get through
		return time.Since(began) < lease.Default || served.Load() < wanted && time.Since(began) < redistest.Timeout
	}
	testkit.Crowd(clients, func(i int) any {
		for n := 0; goesOn(); n++ {
			switch _, err := run(t, store, fmt.Sprint(i, "-", n)); {
			case err == nil:
				served.Add(1)
			case errors.Is(err, redis.ErrUnavailable) && strings.Contains(err.Error(), "too many calls"):
				shed.Add(1)
				time.Sleep(time.Second) // as Retry-After asks
			default:
				timedOut.Add(1)
			}
		}
		return nil
	})
	assert.GreaterOrEqual(t, served.Load(), int64(wanted))
	assert.Positive(t, shed.Load())
	assert.Less(t, timedOut.Load(), served.Load()/10)

	mustRun(t, store, "after")
	require.NoError(t, errors.Join(held.Release(), store.Close()))
	assert.Empty(t, store.Outcomes(event.KindRecord))
	assert.Equal(t, served.Load()+1, server.Do("dbsize"), "what was refused has left nothing")
}

func TestManyCallsThatLackTheirScriptGoAgainTogether(t *testing.T) {
	t.Parallel()
	network := redistest.NewNetwork(t)
	server, keys := network.Start(), make([]string, 100)
	store := testkit.Open(t, server.URL())
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	require.NoError(t, cycle(t.Context(), store.Store, "k"))
	held, err := lock.TryAcquireAll(t.Context(), store.Store, keys)
	require.NoError(t, err)
	server.Do("script", "flush")
	network.Disturb(redistest.Trouble{ReplyDelay: 100 * time.Millisecond}, redistest.From(redistest.Local))
	require.NoError(t, held.Release())
}

func TestARushOfLargeResultsIsStoredBeforeItsCallersReturn(t *testing.T) {
	t.Parallel()
	const callers = 50 // Redis takes ten a second, and so needs longer than the timeout
	network, large := redistest.NewNetwork(t), strings.Repeat("x", 100_000)
	store := testkit.Open(t, network.Start().URL())
	var started sync.WaitGroup
	started.Add(callers)
	slowDown := sync.OnceFunc(func() {
		network.Disturb(redistest.Trouble{ReplyDelay: 200 * time.Millisecond}, redistest.From(redistest.Local))
	})
	rush := testkit.Go(func() []error {
		return testkit.Crowd(callers, func(i int) error {
			_, err := once.Do(t.Context(), store.Store, fmt.Sprint(i), func(context.Context) (string, error) {
				started.Done()
				started.Wait()
				slowDown()
				return large, nil
			})
			return err
		})
	})
	started.Wait()
	newcomers := 0
	redistest.Await(t, "new work is refused meanwhile", func() bool {
		newcomers++
		_, err := run(t, store, fmt.Sprint("new ", newcomers))
		return errors.Is(err, redis.ErrUnavailable)
	})
	require.NoError(t, errors.Join(testkit.Receive(t, rush)...))
	assert.NotContains(t, store.Outcomes(event.KindStore), "write_deferred")
}

func TestLargeResultsThatEndDuringAPauseAreAtWorstNotKept(t *testing.T) {
	const jobs = 400
	r, large := testkit.Real(t), strings.Repeat("x", 1<<20)
	var started sync.WaitGroup
	started.Add(jobs)
	pause := sync.OnceFunc(r.Server.Pause)
	require.NoError(t, errors.Join(testkit.Crowd(jobs, func(i int) error {
		_, err := once.Do(t.Context(), r.Store.Store, fmt.Sprint(i), func(context.Context) (string, error) {
			started.Done()
			started.Wait()
			pause()
			return large, nil
		}, once.WithLease(time.Hour))
		return err
	})...))
	r.Server.Resume()

	for i := range jobs {
		redistest.Await(t, "the result lands", func() bool {
			found, _ := once.Inspect(t.Context(), r.Store.Store, fmt.Sprint(i))
			return found.State == once.Done
		})
	}
	assert.NotContains(t, r.Outcomes(event.KindStore), "write_dropped")
	assert.Positive(t, r.Logged("was not kept"))
	assert.Zero(t, r.Logged("may have run twice"))
}
