package once_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

const (
	recordKey  = "ginonce:record:k"
	shortLease = 1500 * time.Millisecond
)

var errDeclined = errors.New("the bank hung up")

type job = func(context.Context) (string, error)

func returns(result string) job { return func(context.Context) (string, error) { return result, nil } }
func fails(err error) job       { return func(context.Context) (string, error) { return "", err } }

func never(t *testing.T) job {
	return func(context.Context) (string, error) {
		t.Error("the job ran again")
		return "", nil
	}
}

func lookUp(result string, found bool, err error) func(context.Context) (string, bool, error) {
	return func(context.Context) (string, bool, error) { return result, found, err }
}

// outcome is a call's result, or its error's text.
func outcome(result string, err error) string {
	if err != nil {
		return err.Error()
	}
	return result
}

func do(t *testing.T, store *testkit.Store, fn job, opts ...once.Option) (string, error) {
	return once.Do(t.Context(), store.Records, "k", fn, opts...)
}

// begin starts a job that returns "late" once its gate opens.
func begin(t *testing.T, store *testkit.Store, opts ...once.Option) (*testkit.Gate, <-chan string) {
	gate := testkit.NewGate(t)
	done := testkit.Go(func() string {
		return outcome(do(t, store, func(context.Context) (string, error) { gate.Pass(); return "late", nil }, opts...))
	})
	gate.Await(t)
	return gate, done
}

// stall starts a job whose lease then looks lapsed to the store, as after a pause.
func stall(t *testing.T, r *sqltest.Fixture) (*testkit.Gate, <-chan string) {
	gate, done := begin(t, r.Store, once.WithLease(time.Hour))
	r.SetTTL(recordKey, 29*24*time.Hour)
	return gate, done
}

func TestAResultIsReplayed(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		type receipt struct {
			ID    int64
			Bytes []byte
		}
		want, runs := receipt{ID: 1<<62 + 1, Bytes: []byte{0, 0xff, '\n'}}, 0
		for range 2 {
			got, err := once.Do(t.Context(), r.Records, "k", func(context.Context) (receipt, error) { runs++; return want, nil })
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
		assert.Equal(t, 1, runs)
		assert.InDelta(t, 24, r.TTL(recordKey).Hours(), 0.1)
		assert.Equal(t, []string{"ran", "replayed"}, r.Outcomes(event.KindJob))
		assert.Empty(t, r.Log())

		assert.Contains(t, outcome(do(t, r.Store, never(t))), "does not fit string")
	})
}

func TestWhileItRuns(t *testing.T) {
	sqltest.Patiently(t, func(t *testing.T, r *sqltest.Fixture) {
		input := once.WithFingerprint("100 EUR")
		gate, done := begin(t, r.Store, input)
		other := r.Another(t)
		for _, opts := range [][]once.Option{{input}, {input, once.WithWait(20 * time.Millisecond)}, {input, once.RerunOnFailure()}} {
			_, err := do(t, other, never(t), opts...)
			require.ErrorIs(t, err, once.ErrInProgress)
		}
		waiters := testkit.Go(func() []string {
			return testkit.Crowd(50, func(int) string { return outcome(do(t, other, never(t), input, once.WithWait(time.Hour))) })
		})
		other.AwaitWaiters(t, 50)
		_, err := do(t, other, never(t), once.WithFingerprint("200 EUR"), once.WithWait(time.Hour))
		require.ErrorIs(t, err, once.ErrMismatch)

		gate.Open()
		for _, result := range append(testkit.Receive(t, waiters), testkit.Receive(t, done)) {
			assert.Equal(t, "late", result)
		}
		_, err = do(t, other, never(t))
		assert.ErrorIs(t, err, once.ErrMismatch, "finishing keeps the fingerprint")
	})
}

func TestAJobThatOutlastsItsLeaseRunsOnce(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		const lease = 2 * shortLease // no renewal may be late by three quarters of it
		gate, done := begin(t, r.Store, once.WithLease(lease))
		_, err := do(t, r.Store, never(t), once.RerunOnFailure(), once.WithWait(lease*8/5))
		require.ErrorIs(t, err, once.ErrInProgress)
		gate.Open()
		assert.Equal(t, "late", testkit.Receive(t, done))
	})
}

func TestAFailureLeavesDoubt(t *testing.T) {
	for cause, fn := range map[string]job{
		"the bank hung up":   fails(errDeclined),
		"and the other":      fails(errors.Join(once.Retryable(errDeclined), errors.New("and the other"))),
		"context canceled":   fails(context.Canceled),
		"panic: out of cash": func(context.Context) (string, error) { panic("out of cash") },
		"goroutine exited":   func(context.Context) (string, error) { runtime.Goexit(); return "", nil },
	} {
		t.Run(cause, func(t *testing.T) {
			sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
				panicked := make(chan any, 1)
				go func() {
					defer func() { panicked <- recover() }()
					_, _ = do(t, r.Store, fn)
				}()
				assert.Equal(t, strings.HasPrefix(cause, "panic"), testkit.Receive(t, panicked) != nil)
				for range 2 {
					_, err := do(t, r.Store, never(t))
					require.ErrorIs(t, err, once.ErrOutcomeUnknown)
					require.ErrorContains(t, err, cause)
				}
				assert.InDelta(t, 30*24, r.TTL(recordKey).Hours(), 0.1)
				assert.Equal(t, 1, r.Logged(`a record is in doubt" id=k`))
			})
		})
	}
}

func TestOnlyRetryableFreesTheKey(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		harmless := fails(fmt.Errorf("dial: %w", once.Retryable(errDeclined)))
		_, err := do(t, r.Store, harmless)
		require.ErrorIs(t, err, errDeclined)
		assert.Empty(t, r.Keys())
		require.NoError(t, once.Retryable(nil))

		_, err = do(t, r.Store, func(ctx context.Context) (string, error) { return once.Do(ctx, r.Records, "inner", harmless) })
		require.ErrorIs(t, err, errDeclined)
		assert.Equal(t, []string{recordKey}, r.Keys(), "an inner job's word is not the outer one's")
	})
}

func TestRerunOnFailure(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		_, _ = do(t, r.Store, fails(errDeclined), once.RerunOnFailure())
		assert.Equal(t, "second", outcome(do(t, r.Store, fails(errors.New("second")), once.RerunOnFailure())))
		assert.Contains(t, outcome(do(t, r.Store, never(t))), errDeclined.Error(), "the first failure's text")
		assert.Equal(t, "third", outcome(do(t, r.Store, returns("third"), once.RerunOnFailure())))
		assert.Equal(t, "third", outcome(do(t, r.Store, never(t), once.RerunOnFailure())))
	})
}

func TestAResultThatCannotBeStoredIsStillDone(t *testing.T) {
	r, runs := testkit.Embedded(t), 0
	for range 2 {
		_, err := once.Do(t.Context(), r.Store.Store, "k", func(context.Context) (chan int, error) { runs++; return nil, nil }, once.RerunOnFailure())
		require.ErrorContains(t, err, "the job is done, but its result could not be stored")
	}
	assert.Equal(t, 1, runs)
}

func TestRecovery(t *testing.T) {
	sqltest.Patiently(t, func(t *testing.T, r *sqltest.Fixture) {
		settle := func(fn job, look func(context.Context) (string, bool, error)) (string, error) {
			return once.DoOrRecover(t.Context(), r.Records, "k", fn, look)
		}
		_, _ = settle(fails(errDeclined), lookUp("too early", true, nil))
		read := func() *record.Record {
			found, err := runner.Of(r.Records).Read(t.Context(), "k")
			require.NoError(t, err)
			found.TTL, found.Version = 0, ""
			return found
		}
		before := read()

		_, err := settle(never(t), lookUp("", false, once.Retryable(assert.AnError)))
		require.ErrorIs(t, err, once.ErrOutcomeUnknown)
		require.ErrorIs(t, err, assert.AnError)
		assert.Panics(t, func() { _, _ = settle(never(t), func(context.Context) (string, bool, error) { panic("no") }) })
		before.LastFailure = "panic: no"
		assert.Equal(t, before, read())

		assert.Equal(t, "again", outcome(settle(fails(errors.New("again")), lookUp("", false, nil))))

		var lookUps atomic.Int32
		for _, result := range testkit.Crowd(20, func(int) string {
			return outcome(once.DoOrRecover(t.Context(), r.Records, "k", never(t), func(context.Context) (string, bool, error) {
				lookUps.Add(1)
				return "found", true, nil
			}, once.WithWait(redistest.Timeout)))
		}) {
			assert.Equal(t, "found", result)
		}
		assert.EqualValues(t, 1, lookUps.Load())
	})
}

func TestALateOwnerStillRecordsItsResult(t *testing.T) {
	sqltest.Patiently(t, func(t *testing.T, r *sqltest.Fixture) {
		gate, done := stall(t, r)
		for _, err := range testkit.Crowd(20, func(int) error { _, err := do(t, r.Store, never(t)); return err }) {
			require.ErrorIs(t, err, once.ErrOutcomeUnknown)
		}
		assert.Equal(t, 1, r.Logged("a record is in doubt"))
		_, err := once.DoOrRecover(t.Context(), r.Records, "k", never(t), lookUp("", false, assert.AnError))
		require.ErrorIs(t, err, once.ErrOutcomeUnknown)

		gate.Open()
		testkit.Receive(t, done)
		assert.Equal(t, "late", outcome(do(t, r.Store, never(t))))
	})
}

func TestALateOwnerLeavesItsSuccessorAlone(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		gate, done := stall(t, r)
		assert.Equal(t, "successor", outcome(do(t, r.Store, func(context.Context) (string, error) {
			before := r.Get(recordKey)
			gate.Open()
			assert.Equal(t, "late", testkit.Receive(t, done))
			assert.Equal(t, before, r.Get(recordKey))
			return "successor", nil
		}, once.RerunOnFailure())))
		assert.Equal(t, "successor", outcome(do(t, r.Store, never(t))))
		assert.Equal(t, 1, r.Logged("may have run twice"))
	})
}

func TestARefusedResultLeavesTheDoubtThatIsGivenBack(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	proxy.LoseReply(recordKey, nil) // so the first owner has a stray claim to look out for
	gate, done := stall(t, sqltest.OnRedis(r))
	_, err := once.DoOrRecover(t.Context(), testkit.Open(t, r.URL).Store, "k", never(t), func(context.Context) (string, bool, error) {
		gate.Open()
		return testkit.Receive(t, done), false, assert.AnError
	})
	require.ErrorIs(t, err, once.ErrOutcomeUnknown)
	require.NoError(t, r.Close(), "runs any sweep once more")
	_, err = do(t, testkit.Open(t, r.URL), never(t))
	assert.ErrorIs(t, err, once.ErrOutcomeUnknown)
}

func TestALostLeaseCancelsOnlyAJobThatCanBeTakenOver(t *testing.T) {
	t.Parallel()
	for want, opts := range map[error][]once.Option{nil: nil, lock.ErrLost: {once.RerunOnFailure()}} {
		r, proxy := testkit.Proxied(t)
		_, err := do(t, r.Store, func(ctx context.Context) (string, error) {
			proxy.Down()
			r.AwaitEvent(t, event.KindRecord, "lost")
			state := func() once.State {
				found, _ := once.Inspect(t.Context(), testkit.Open(t, r.URL).Store, "k")
				return found.State
			}
			redistest.Await(t, "the lease lapses", func() bool { return r.TTL(recordKey) < 30*24*time.Hour })
			assert.Equal(t, once.InDoubt, state())
			proxy.Up()
			redistest.Await(t, "renewal wins the record back", func() bool { return r.TTL(recordKey) > 30*24*time.Hour })
			return "", context.Cause(ctx)
		}, append(opts, once.WithLease(shortLease))...)
		assert.ErrorIs(t, err, want)
	}
}

func TestAnUndoneTakeoverLeavesTheDoubt(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	_, _ = do(t, r.Store, fails(errDeclined))
	before := r.Get(recordKey)
	_, deliver := proxy.Detain(errDeclined.Error()) // only the takeover carries it
	_, err := do(t, r.Store, never(t), once.RerunOnFailure(), once.WithLease(time.Hour))
	require.ErrorIs(t, err, redis.ErrUnavailable)
	r.AwaitEvent(t, event.KindStore, "write_landed")
	deliver()
	redistest.Await(t, "the takeover is undone", func() bool { return r.Get(recordKey) == before })
	assert.InDelta(t, 30*24, r.TTL(recordKey).Hours(), 0.1)
}

func TestEveryWriteMayBeSentTwice(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	twice := func(fn job) job {
		proxy.LoseReply(recordKey, nil)
		return func(ctx context.Context) (string, error) {
			proxy.LoseReply(recordKey, nil)
			return fn(ctx)
		}
	}
	_, err := do(t, r.Store, twice(fails(once.Retryable(errDeclined))))
	require.ErrorIs(t, err, errDeclined)
	_, err = do(t, r.Store, twice(fails(errDeclined)))
	require.ErrorIs(t, err, errDeclined)
	proxy.LoseReply(errDeclined.Error(), nil)
	assert.Equal(t, "done", outcome(do(t, r.Store, returns("done"), once.RerunOnFailure())))

	proxy.LoseReply(" dj ", func() { _, _ = do(t, testkit.Open(t, r.URL), returns("next")) })
	require.NoError(t, once.Forget(t.Context(), r.Store.Store, "k"))
	assert.Equal(t, "next", outcome(do(t, r.Store, never(t))))
	assert.Zero(t, r.Logged("may have run twice"))
}

func TestCloseFinishesPendingWritesOrCountsThem(t *testing.T) {
	t.Parallel()
	for _, redisReturns := range []bool{true, false} {
		r, proxy := testkit.Proxied(t)
		assert.Equal(t, "kept", outcome(do(t, r.Store, func(context.Context) (string, error) { proxy.Down(); return "kept", nil })))
		if !redisReturns {
			require.ErrorContains(t, r.Close(), "1 pending write")
			assert.Equal(t, 1, r.Logged(`left in doubt" id=k`))
			continue
		}
		proxy.Up()
		require.NoError(t, r.Close())
		assert.Equal(t, "kept", outcome(do(t, testkit.Open(t, r.URL), never(t))))
	}
}

func TestCloseWaitsForAResultOnItsWay(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	caught, deliver := proxy.Detain("the-result")
	defer deliver()
	go func() { _, _ = do(t, r.Store, returns("the-result")) }()
	testkit.Receive(t, caught)
	if err := r.Close(); err == nil {
		assert.Contains(t, r.Get(recordKey), "the-result")
	} else {
		assert.ErrorContains(t, err, "1 pending write")
	}
}

func TestAnAnswerThatOutlastsTheLeaseStartsNothing(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	successor := testkit.Open(t, r.URL)
	proxy.DelayReply(recordKey, func() { _, _ = do(t, successor, returns("successor"), once.RerunOnFailure(), once.WithWait(time.Hour)) })
	_, err := do(t, r.Store, never(t), once.WithLease(100*time.Millisecond))
	require.ErrorIs(t, err, redis.ErrUnavailable)
	assert.Equal(t, "successor", outcome(do(t, r.Store, never(t))))
}

type explosive struct{}

func (explosive) MarshalJSON() ([]byte, error) { panic("no") }

func TestAPanicInEncodingLeavesNothingRunning(t *testing.T) {
	r := testkit.Embedded(t)
	for range 2 { // as the job's result, then as the look-up's
		assert.Panics(t, func() {
			_, _ = once.DoOrRecover(t.Context(), r.Store.Store, "k", func(context.Context) (explosive, error) { return explosive{}, nil },
				func(context.Context) (explosive, bool, error) { return explosive{}, true, nil })
		})
		_, err := do(t, r.Store, never(t))
		require.ErrorIs(t, err, once.ErrOutcomeUnknown)
	}
}

func TestAResultSurvivesItsPrimary(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	link := redistest.NewProxy(t, primary.Addr)
	replica := redistest.StartReplica(t, primary, link.Addr)
	store := testkit.Open(t, primary.URL())
	assert.Equal(t, "first", outcome(do(t, store, returns("first"))))

	link.Down()
	_, err := once.Do(t.Context(), store.Store, "unconfirmed", never(t))
	require.ErrorIs(t, err, redis.ErrUnavailable)
	primary.Kill()
	replica.Do("replicaof", "no", "one")
	promoted := testkit.Open(t, replica.URL())
	assert.Equal(t, "first", outcome(do(t, promoted, never(t))))
	assert.Equal(t, "only", outcome(once.Do(t.Context(), promoted.Store, "unconfirmed", returns("only"))))
}

func TestNonsenseIsAnError(t *testing.T) {
	r := testkit.Embedded(t)
	for name, option := range map[string]once.Option{
		"WithLease": once.WithLease(0), "WithWait": once.WithWait(-1),
		"WithRetention": once.WithRetention(0), "WithDoubtRetention": once.WithDoubtRetention(1<<63 - 1),
	} {
		assert.Contains(t, outcome(do(t, r.Store, never(t), option)), name)
	}
	for _, key := range []string{"", strings.Repeat("k", 1025)} {
		assert.Contains(t, outcome(once.Do(t.Context(), r.Store.Store, key, never(t))), "want 1 to 1024")
	}
	assert.Contains(t, outcome(do(t, r.Store, nil)), "function is nil")
	assert.Contains(t, outcome(do(t, &testkit.Store{}, never(t))), "store is nil")
}
