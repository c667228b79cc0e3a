package redis_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

// aloneAndInCluster runs a test on one server, and on three.
func aloneAndInCluster(t *testing.T, test func(*testing.T, *testkit.Store, []*redistest.Server)) {
	t.Parallel()
	t.Run("one server", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		test(t, testkit.Open(t, server.URL()), []*redistest.Server{server})
	})
	t.Run("Cluster", func(t *testing.T) {
		t.Parallel()
		cluster := redistest.StartCluster(t, false)
		test(t, testkit.Open(t, cluster.URL()), cluster.Servers)
	})
}

func usedMemory(t *testing.T, server *redistest.Server) int {
	used, err := strconv.Atoi(server.Info("memory", "used_memory"))
	require.NoError(t, err)
	return used
}

// keepFull puts the servers a tenth over their limit, with data that no job frees.
func keepFull(t *testing.T, servers ...*redistest.Server) {
	for _, server := range servers {
		key := 0
		redistest.Await(t, "a key is this server's", func() bool {
			key++
			return server.Client.SetRange(t.Context(), fmt.Sprint("ballast", key), 16<<20, "x").Err() == nil
		})
		server.Do("config", "set", "maxmemory", usedMemory(t, server)*10/11)
	}
}

func work(t *testing.T, store *testkit.Store, jobs ...once.AnyJob) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := testkit.Go(func() error { return once.Work(ctx, store.Records, jobs...) })
	t.Cleanup(func() {
		cancel()
		assert.NoError(t, testkit.Receive(t, ended))
	})
}

func awaitState(t *testing.T, store *testkit.Store, id string, state once.State) {
	t.Helper()
	redistest.Await(t, fmt.Sprint(id, " is ", state), func() bool {
		found, _ := once.Inspect(t.Context(), store.Records, id)
		return found.State == state
	})
}

func TestJobsThatFillRedisDrain(t *testing.T) {
	aloneAndInCluster(t, func(t *testing.T, store *testkit.Store, servers []*redistest.Server) {
		var runs atomic.Int32
		job := once.Define("mail", func(ctx context.Context, _ string) (int32, error) {
			return once.Step(ctx, "send", func(context.Context) (int32, error) { return runs.Add(1), nil })
		})
		for _, server := range servers {
			server.Do("config", "set", "maxmemory", usedMemory(t, server)+2<<20)
		}
		input, accepted := strings.Repeat("x", 20_000), 0
		for ; accepted < 1000; accepted++ {
			if err := job.Start(t.Context(), store.Records, fmt.Sprint(accepted), input); err != nil {
				require.ErrorIs(t, err, redis.ErrUnavailable)
				require.ErrorContains(t, err, "OOM")
				break
			}
		}
		require.True(t, accepted > 10 && accepted < 1000, "%d jobs fill it", accepted)
		for _, server := range servers { // the refused call's buffers may have been all that was too much
			server.Do("config", "set", "maxmemory", usedMemory(t, server)-256<<10)
		}

		work(t, store, job)
		for key := range accepted {
			awaitState(t, store, job.RecordID(fmt.Sprint(key)), once.Done)
		}
		assert.EqualValues(t, accepted, runs.Load())
		redistest.Await(t, "there is room again", func() bool { return cycle(t.Context(), store.Store, "lock") == nil })
	})
}

func TestAFullRedisRefusesOnlyNewWork(t *testing.T) {
	aloneAndInCluster(t, func(t *testing.T, store *testkit.Store, servers []*redistest.Server) {
		ctx, records := t.Context(), store.Records
		var charges, refunds, failures atomic.Int32
		receipt := once.Define("receipt", func(context.Context, int) (bool, error) { return true, nil })
		order := once.Define("order", func(ctx context.Context, fate string) (bool, error) {
			_, err := once.Step(ctx, "charge", func(context.Context) (int32, error) { return charges.Add(1), nil },
				once.Undo(func(context.Context, int32) error { refunds.Add(1); return nil }))
			switch {
			case err != nil:
				return false, err
			case fate == "aborted":
				return false, once.Abort(errors.New("sold out"))
			case fate == "cancelled", fate == "flaky" && failures.Add(1) == 1:
				return false, errors.New("the warehouse is away")
			case fate == "nested":
				return once.Step(ctx, "ship", func(ctx context.Context) (bool, error) {
					return once.Do(ctx, records, "parcel", func(ctx context.Context) (bool, error) {
						return true, errors.Join(fence(ctx, store.Store, "stock"), receipt.Start(ctx, records, "r", 1))
					})
				})
			}
			return true, nil
		})
		fates := map[string]once.State{"done": once.Done, "flaky": once.Done, "nested": once.Done, "aborted": once.Aborted, "cancelled": once.Aborted, "withdrawn": once.Aborted}
		for fate := range fates {
			require.NoError(t, order.Start(ctx, records, fate, fate))
		}
		keepFull(t, servers...)

		// A job's worker comes after its Start and Cancel. One that overtook them would leave a stray entry for a minute.
		require.NoError(t, once.Cancel(ctx, records, order.RecordID("withdrawn")))
		_, err := order.Do(ctx, records, "cancelled", "cancelled")
		require.ErrorContains(t, err, "the warehouse is away")
		awaitState(t, store, order.RecordID("cancelled"), once.Interrupted)
		require.NoError(t, once.Cancel(ctx, records, order.RecordID("cancelled")))
		work(t, store, order)
		for fate, state := range fates {
			awaitState(t, store, order.RecordID(fate), state)
		}
		work(t, store, receipt)
		awaitState(t, store, receipt.RecordID("r"), once.Done)
		assert.Equal(t, []int32{5, 2}, []int32{charges.Load(), refunds.Load()})

		_, err = order.Do(ctx, records, "done", "done")
		require.NoError(t, err, "a repeat gets the ending")
		require.ErrorIs(t, order.Start(ctx, records, "new", "done"), redis.ErrUnavailable)
		require.ErrorIs(t, cycle(ctx, store.Store, "new"), redis.ErrUnavailable)
		_, err = run(t, store, "new")
		require.ErrorIs(t, err, redis.ErrUnavailable)
		redistest.Await(t, "no entry is left", func() bool {
			var entries int64
			for _, server := range servers {
				entries += server.Client.ZCard(ctx, "ginonce:due").Val()
			}
			return entries == 0
		})
	})
}

func fence(ctx context.Context, store *redis.Store, key string) error {
	lease, err := lock.TryAcquire(ctx, store, key)
	if err != nil {
		return err
	}
	_, err = lease.Fence(ctx)
	return errors.Join(err, lease.Release())
}

func TestAJobCannotStartOthersWithoutBoundOnAFullRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	store, started := testkit.Open(t, server.URL()), 0
	row := once.Define("row", func(context.Context, string) (bool, error) { return true, nil })
	importer := once.Define("import", func(ctx context.Context, rows int) (bool, error) {
		for ; started < rows; started++ {
			if err := row.Start(ctx, store.Records, fmt.Sprint(started), strings.Repeat("x", 100_000)); err != nil {
				return false, err
			}
		}
		return true, nil
	})
	require.NoError(t, importer.Start(t.Context(), store.Records, "k", 200))
	keepFull(t, server)
	_, err := importer.Do(t.Context(), store.Records, "k", 200)
	require.ErrorContains(t, err, "OOM")
	assert.Positive(t, started)
}
