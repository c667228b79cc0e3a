package once_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

var rerun = once.RerunOnFailure()

// batch returns the keys that its job got. That then does what then does, unless it is nil.
func batch(t *testing.T, store *testkit.Store, keys []string, then func(context.Context) error, opts ...once.Option) (got []string, err error) {
	err = once.DoBatch(t.Context(), store.Records, keys, func(ctx context.Context, fresh []string) error {
		assert.Nil(t, got, "the job ran twice")
		assert.NotEmpty(t, fresh)
		got = slices.Clone(fresh)
		clear(fresh) // they are the job's own
		if then == nil {
			return nil
		}
		return then(ctx)
	}, opts...)
	return got, err
}

func runsBatch(t *testing.T, store *testkit.Store, keys, want []string, opts ...once.Option) {
	t.Helper()
	got, err := batch(t, store, keys, nil, opts...)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func notDone(t *testing.T, err error, want map[string]error) {
	t.Helper()
	failed, ok := errors.AsType[*once.BatchError](err)
	require.True(t, ok, "%v", err)
	require.ElementsMatch(t, slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(failed.Keys)), "%v", err)
	for key, cause := range want {
		assert.ErrorIs(t, failed.Keys[key], cause, key)
		assert.ErrorIs(t, err, cause)
	}
}

func numbered(n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint("key ", i))
	}
	return keys
}

// inEachMode runs a test on every store with RerunOnFailure, and on SQL with InTx too.
func inEachMode(t *testing.T, test func(t *testing.T, p *sqltest.Fixture, mode once.Option)) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) { test(t, p, rerun) })
	t.Run("InTx", func(t *testing.T) {
		sqltest.Each(t, "", func(t *testing.T, d sqltest.Database) { test(t, sqltest.OnSQL(t, d), once.InTx()) })
	})
}

func TestABatchRunsEachKeyOnce(t *testing.T) {
	inEachMode(t, func(t *testing.T, p *sqltest.Fixture, mode once.Option) {
		odd := []string{"\x00\xff", `"'\,{}?$1`, "Z", "z ", strings.Repeat("é", 512)}
		runsBatch(t, p.Store, []string{"z", "a", "z", "m"}, []string{"z", "a", "m"}, mode)
		runsBatch(t, p.Store, append([]string{"m", "z"}, odd...), odd, mode)
		runsBatch(t, p.Store, append([]string{"a"}, odd...), nil, mode)
		runsBatch(t, p.Store, nil, nil, mode)
		assert.Equal(t, []string{"ran", "ran", "replayed"}, p.Outcomes(event.KindJob))

		_, err := once.Do(t.Context(), p.Records, "large", returns(strings.Repeat("x", 100<<10)))
		require.NoError(t, err)
		runsBatch(t, p.Store, []string{"large", "k"}, []string{"k"}, mode, once.WithLabel("import"), once.WithNote("file", "7"), once.WithRetention(time.Hour))
		_, err = do(t, p.Store, never(t), rerun)
		require.ErrorIs(t, err, once.ErrResultUnreadable)
		r, err := once.Inspect(t.Context(), p.Records, "k")
		require.NoError(t, err)
		assert.Equal(t, []any{"import", map[string]string{"file": "7"}, 1}, []any{r.Label, r.Notes, r.Attempts})
		assert.InDelta(t, time.Hour, p.TTL(recordKey), float64(time.Minute))

		got, err := batch(t, p.Store, []string{"k", "printed"}, nil, mode, once.WithFingerprint("v2"))
		assert.Equal(t, []string{"printed"}, got)
		notDone(t, err, map[string]error{"k": once.ErrMismatch})

		p.SetTTL(recordKey, -time.Second)
		runsBatch(t, p.Store, []string{"a", "k", "new"}, []string{"k", "new"}, mode)
		p.Set(recordKey, "damaged")
		got, err = batch(t, p.Store, []string{"k", "newer"}, nil, mode)
		assert.Equal(t, []string{"newer"}, got)
		assert.EqualError(t, err, `once: the batch has 1 key(s) that are not done, such as "k": the record is unreadable: its first line is malformed`)
		assert.Equal(t, 1, p.Logged("a record is unreadable"))
	})
}

func TestABatchAndDoExcludeEachOther(t *testing.T) {
	inEachMode(t, func(t *testing.T, p *sqltest.Fixture, mode once.Option) {
		other := p.Another(t)
		gate, done := begin(t, other)
		got, err := batch(t, p.Store, []string{"a", "k", "b"}, func(ctx context.Context) error {
			assert.Empty(t, once.ProviderKey(ctx))
			_, err := once.Do(t.Context(), other.Records, "b", never(t), rerun)
			assert.ErrorIs(t, err, once.ErrInProgress)
			_, err = batch(t, p.Store, []string{"b", "a"}, nil, mode)
			notDone(t, err, map[string]error{"a": once.ErrInProgress, "b": once.ErrInProgress})
			return nil
		}, mode)
		assert.Equal(t, []string{"a", "b"}, got)
		notDone(t, err, map[string]error{"k": once.ErrInProgress})

		_, err = batch(t, p.Store, []string{"k"}, nil, mode, once.WithWait(time.Millisecond))
		notDone(t, err, map[string]error{"k": once.ErrInProgress})
		waited := testkit.Go(func() error {
			_, err := batch(t, p.Store, []string{"k", "c"}, nil, mode, once.WithWait(redistest.Timeout))
			return err
		})
		p.AwaitWaiters(t, 1)
		runsBatch(t, other, []string{"c"}, nil, mode) // it waits only after its job
		gate.Open()
		assert.Equal(t, "late", testkit.Receive(t, done))
		assert.NoError(t, testkit.Receive(t, waited))
	})
}

func TestABatchThatFailsLosesNoKey(t *testing.T) {
	inEachMode(t, func(t *testing.T, p *sqltest.Fixture, mode once.Option) {
		keys, attempts := []string{"a", "b", "c"}, 0
		attempt := func(then func(context.Context) error) error {
			attempts++
			got, err := batch(t, p.Store, keys, then, mode)
			assert.Equal(t, keys, got, attempts)
			return err
		}
		for _, failure := range []error{once.Retryable(io.EOF), errDeclined, once.Retryable(io.EOF), errDeclined} {
			notDone(t, attempt(func(context.Context) error { return failure }), map[string]error{"a": failure, "b": failure, "c": failure})
		}
		assert.PanicsWithValue(t, "boom", func() { _ = attempt(func(context.Context) error { panic("boom") }) })
		var exits sync.WaitGroup
		exits.Go(func() { _ = attempt(func(context.Context) error { runtime.Goexit(); return nil }) })
		exits.Wait()

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		runs := 0
		for range 2 {
			err := once.DoBatch(ctx, p.Records, keys, func(ctx context.Context, _ []string) error { runs++; cancel(); return ctx.Err() }, mode)
			notDone(t, err, map[string]error{"a": context.Canceled, "b": context.Canceled, "c": context.Canceled})
		}
		assert.Equal(t, 1, runs)
		require.NoError(t, attempt(nil))
		runsBatch(t, p.Store, keys, nil, mode)
	})
}

func TestAFailedBatchIsInDoubtForDo(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		_, _ = batch(t, p.Store, []string{"a", "b"}, func(context.Context) error { return once.Retryable(io.EOF) }, rerun)
		assert.Empty(t, p.Keys())
		_, _ = batch(t, p.Store, []string{"k", "b"}, func(context.Context) error { return errDeclined }, rerun)
		_, err := do(t, p.Store, never(t))
		require.ErrorIs(t, err, once.ErrOutcomeUnknown)
		require.ErrorContains(t, err, errDeclined.Error())
	})
}

func overlap(t *testing.T, stores []*testkit.Store, mode once.Option) {
	var mu sync.Mutex
	runs, keys := map[string]int{}, numbered(150)
	count := func(_ context.Context, fresh []string) error {
		mu.Lock()
		defer mu.Unlock()
		for _, key := range fresh {
			runs[key]++
		}
		return nil
	}
	for _, err := range testkit.Crowd(6, func(i int) error {
		mine := slices.Clone(keys)
		rand.Shuffle(len(mine), func(a, b int) { mine[a], mine[b] = mine[b], mine[a] })
		for some := range slices.Chunk(mine, 50) {
			err := outage.ErrOverloaded
			for errors.Is(err, outage.ErrOverloaded) { // SQLite has one writer for them all
				err = once.DoBatch(t.Context(), stores[i%len(stores)].Records, some, count, mode, once.WithWait(redistest.Timeout))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}) {
		assert.NoError(t, err)
	}
	assert.Equal(t, slices.Repeat([]int{1}, len(keys)), slices.Collect(maps.Values(runs)))
}

func TestBatchesThatOverlapRepeatNoKey(t *testing.T) {
	inEachMode(t, func(t *testing.T, p *sqltest.Fixture, mode once.Option) {
		overlap(t, []*testkit.Store{p.Store, p.Another(t)}, mode)
	})
}

func TestTheLargestBatchOutlastsItsLeaseOnRedis(t *testing.T) {
	t.Parallel()
	const lease = 10 * time.Second
	for name, url := range map[string]string{"single": redistest.Start(t).URL(), "cluster": redistest.StartCluster(t, false).URL()} {
		t.Run(name, func(t *testing.T) { // one after the other, or the renewals of one batch would hold up those of the other
			store, other, keys := testkit.Open(t, url, testkit.Patient), testkit.Open(t, url, testkit.Patient), numbered(10_000)
			overlap(t, []*testkit.Store{store, other}, rerun)
			got, err := batch(t, store, keys, func(ctx context.Context) error {
				_, err := batch(t, other, []string{keys[150], keys[5000], keys[9999]}, nil, rerun, once.WithWait(lease+lease/10))
				notDone(t, err, map[string]error{keys[150]: once.ErrInProgress, keys[5000]: once.ErrInProgress, keys[9999]: once.ErrInProgress})
				_, err = once.Do(ctx, other.Records, keys[9999], never(t), rerun)
				assert.ErrorIs(t, err, once.ErrInProgress)
				return context.Cause(ctx)
			}, rerun, once.WithLease(lease))
			require.NoError(t, err)
			require.Equal(t, keys[150:], got)
			runsBatch(t, other, keys, nil, rerun)
		})
	}
}

func TestABatchThatLosesOneKeyIsCancelledAndKeepsTheOthers(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		other := p.Another(t)
		_, err := batch(t, p.Store, []string{"k", "b", "c"}, func(ctx context.Context) error {
			redistest.Await(t, "another has taken the key", func() bool {
				p.SetTTL(recordKey, -time.Second)
				return outcome(do(t, other, returns("other"))) == "other"
			})
			testkit.Receive(t, ctx.Done())
			assert.ErrorContains(t, context.Cause(ctx), "the lease was lost")
			return nil
		}, rerun, once.WithLease(shortLease))
		require.NoError(t, err)
		assert.Equal(t, "other", outcome(do(t, other, never(t))))
		runsBatch(t, other, []string{"b", "c"}, nil, rerun)
		assert.Equal(t, 1, p.Logged("may have run twice"))
	})
}

func TestABatchOnRedisOutlastsLostReplies(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	other, keys := testkit.Open(t, r.URL), numbered(300)
	proxy.LoseReply(keys[7], nil)
	got, err := batch(t, r.Store, keys, func(context.Context) error { proxy.Down(); return nil }, rerun)
	require.NoError(t, err)
	require.Equal(t, keys, got)
	_, err = batch(t, r.Store, []string{"a"}, nil, rerun)
	notDone(t, err, map[string]error{"a": once.ErrUnavailable})
	proxy.Up()
	runsBatch(t, other, keys, nil, rerun, once.WithWait(redistest.Timeout))
}

func TestABatchThatMakesNoSenseIsRefused(t *testing.T) {
	t.Parallel()
	r, one := testkit.Embedded(t), []string{"k"}
	for why, call := range map[string]struct {
		keys []string
		opts []once.Option
	}{
		"has 10001 keys, and takes up to 10000": {numbered(10_001), []once.Option{rerun}},
		"0 bytes, want 1 to 1024, at index 1":   {[]string{"k", ""}, []once.Option{rerun}},
		"1025 bytes":                            {[]string{strings.Repeat("k", 1025)}, []once.Option{rerun}},
		"needs InTx or RerunOnFailure":          {nil, nil},
		"InSteps":                               {one, []once.Option{rerun, once.InSteps()}},
		"InTx: the store has no transactions":   {one, []once.Option{once.InTx()}},
		"WithLease":                             {one, []once.Option{rerun, once.WithLease(0)}},
		"WithWorkers":                           {one, []once.Option{rerun, once.WithWorkers(2)}},
		"Added":                                 {one, []once.Option{rerun, once.Added()}},
	} {
		_, err := batch(t, r.Store, call.keys, nil, call.opts...)
		assert.ErrorContains(t, err, why)
	}
	assert.ErrorContains(t, once.DoBatch(t.Context(), r.Records, one, nil, rerun), "the function is nil")
	assert.ErrorContains(t, once.DoBatch(t.Context(), nil, one, nil, rerun), "the store is nil")
	assert.Empty(t, r.Keys())
}
