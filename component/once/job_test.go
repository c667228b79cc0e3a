package once_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

type purchase struct {
	Item string
	Card string `json:"card"`
}

var (
	errCardDeclined = errors.New("the card was declined")
	errSoldOut      = errors.New("it is sold out")
)

// shop is a checkout whose effects are a list. A step fails with the errors that are set for it, one for each try.
type shop struct {
	*once.Job[purchase, string]

	mu       sync.Mutex
	effects  []string
	keys     map[string][]string // the provider keys that each step has had
	failures map[string][]error
}

func newShop(failures map[string][]error) *shop {
	s := &shop{keys: map[string][]string{}, failures: failures}
	step := func(name string) func(context.Context) (string, error) {
		return func(ctx context.Context) (string, error) { return name + "d", s.do(ctx, name) }
	}
	undo := func(name string) once.Option {
		return once.Undo(func(ctx context.Context, result string) error { return s.do(ctx, name+" "+result) })
	}
	s.Job = once.Define("checkout", func(ctx context.Context, p purchase) (string, error) {
		_, err := once.Step(ctx, "reserve", step("reserve"), undo("release"))
		if err == nil {
			_, err = once.Step(ctx, "charge", step("charge"), undo("refund"), once.RerunOnFailure())
		}
		if err == nil {
			_, err = once.Step(ctx, "ship", step("ship"))
		}
		if errors.Is(err, errCardDeclined) || errors.Is(err, errSoldOut) {
			err = once.Abort(err)
		}
		return "shipped " + p.Item, err
	})
	return s
}

func (s *shop) do(ctx context.Context, name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys[name] = append(s.keys[name], once.ProviderKey(ctx))
	if failures := s.failures[name]; len(failures) > 0 {
		s.failures[name] = failures[1:]
		return failures[0]
	}
	s.effects = append(s.effects, name)
	return nil
}

func (s *shop) done() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.effects, ", ")
}

// runWorkers does so until the test ends.
func runWorkers(t *testing.T, store once.Store, jobs ...once.AnyJob) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := testkit.Go(func() error { return once.Work(ctx, store, jobs...) })
	t.Cleanup(func() {
		cancel()
		assert.NoError(t, testkit.Receive(t, ended))
	})
}

func awaitState(t *testing.T, store once.Store, id string, state once.State) {
	t.Helper()
	redistest.Await(t, fmt.Sprint(id, " is ", state), func() bool {
		found, _ := once.Inspect(t.Context(), store, id)
		return found.State == state
	})
}

var book = purchase{Item: "book", Card: "good"}

func TestAJobIsDoneOnceAndKeepsNoInput(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		s := newShop(nil)
		for range 2 {
			result, err := s.Do(t.Context(), p.Records, "k", book)
			assert.Equal(t, []any{"shipped book", nil}, []any{result, err})
		}
		require.NoError(t, s.Start(t.Context(), p.Records, "k", book))
		_, err := s.Do(t.Context(), p.Records, "k", purchase{Item: "pen"})
		require.ErrorIs(t, err, once.ErrMismatch)
		require.ErrorIs(t, s.Start(t.Context(), p.Records, "k", purchase{Item: "pen"}), once.ErrMismatch)
		assert.Equal(t, "reserve, charge, ship", s.done())

		stored := p.Get("ginonce:record:job:checkout:k")
		assert.True(t, strings.HasPrefix(stored, "3 "), stored)
		assert.NotRegexp(t, "good|charged", stored)
		assert.InDelta(t, 30*24, p.TTL("ginonce:record:job:checkout:k").Hours(), 1)
		require.ErrorIs(t, once.Cancel(t.Context(), p.Records, s.RecordID("k")), once.ErrSettled)
		_, err = once.Do(t.Context(), p.Records, s.RecordID("k"), func(context.Context) (string, error) { return "", nil }, once.InSteps())
		require.ErrorContains(t, err, `belongs to the job "checkout"`)
	})
}

func TestWorkersRunWhatWasStartedOnce(t *testing.T) {
	sqltest.Patiently(t, func(t *testing.T, p *sqltest.Fixture) {
		const jobs = 40
		var runs [jobs]atomic.Int32
		define := func(name string) *once.Job[int, bool] {
			return once.Define(name, func(ctx context.Context, n int) (bool, error) {
				return once.Step(ctx, "count", func(context.Context) (bool, error) { runs[n].Add(1); return true, nil })
			}, once.WithWorkers(4))
		}
		job, foreign := define("count"), define("count2")
		require.NoError(t, foreign.Start(t.Context(), p.Records, "k", 0))
		runWorkers(t, p.Another(t).Records, define("count"))
		runWorkers(t, p.Records, job)
		for n := range 2 * jobs {
			require.NoError(t, job.Start(t.Context(), p.Records, fmt.Sprint(n/2), n/2))
		}
		for n := range jobs {
			awaitState(t, p.Records, job.RecordID(fmt.Sprint(n)), once.Done)
			assert.Equal(t, int32(1), runs[n].Load())
		}
		left, err := once.Inspect(t.Context(), p.Records, foreign.RecordID("k"))
		require.NoError(t, err)
		assert.Equal(t, []any{once.Waiting, 0}, []any{left.State, left.Attempts})
		assert.Greater(t, time.Until(left.Expires), 99*365*24*time.Hour)
	})
}

func TestAJobThatFailsGoesOnWithoutItsCaller(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		s := newShop(map[string][]error{"charge": {assert.AnError}})
		_, err := s.Do(t.Context(), p.Records, "k", book)
		require.ErrorIs(t, err, once.ErrInProgress)
		require.ErrorIs(t, err, assert.AnError)
		require.ErrorContains(t, once.Forget(t.Context(), p.Records, s.RecordID("k")), "has not ended")

		runWorkers(t, p.Records, s)
		awaitState(t, p.Records, s.RecordID("k"), once.Done)
		assert.Equal(t, "reserve, charge, ship", s.done())
		assert.Equal(t, s.keys["charge"][0], s.keys["charge"][1])
	})
}

func TestAnAbortedJobIsUndoneLastFirstAndItsKeyTakesNewInput(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		s := newShop(map[string][]error{"ship": {once.Retryable(errSoldOut)}, "release reserved": {once.Retryable(assert.AnError)}})
		_, err := s.Do(t.Context(), p.Records, "k", book)
		require.ErrorIs(t, err, once.ErrInProgress)
		require.NotErrorIs(t, err, once.ErrAborted, "it is not undone yet")
		require.ErrorContains(t, once.Settle(t.Context(), p.Records, s.RecordID("k"), "shipped"), "being undone")

		aborted := func() {
			_, err = s.Do(t.Context(), p.Records, "k", book)
			require.ErrorIs(t, err, once.ErrAborted)
			require.ErrorIs(t, err, errSoldOut)
			require.NotErrorIs(t, err, once.ErrInProgress)
		}
		aborted()
		aborted()
		assert.Equal(t, "reserve, charge, refund charged, release reserved", s.done())
		awaitState(t, p.Records, s.RecordID("k"), once.Aborted)

		result, err := s.Do(t.Context(), p.Records, "k", purchase{Item: "pen"})
		assert.Equal(t, []any{"shipped pen", nil}, []any{result, err})
		assert.NotEqual(t, s.keys["charge"][0], s.keys["charge"][1])
		assert.NotEqual(t, s.keys["charge"][0], s.keys["refund charged"][0])
		aborted()
		require.NoError(t, s.Start(t.Context(), p.Records, "k", book))
		assert.Len(t, s.keys["charge"], 2)
	})
}

func TestNothingIsUndoneWhileAStepIsInDoubt(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		for name, c := range map[string]struct {
			rerun []error
			want  string
		}{
			"it had charged":        {nil, "reserve, charge, refund charged, release reserved"},
			"the bank is away":      {[]error{once.Retryable(assert.AnError)}, "reserve, charge, refund charged, release reserved"},
			"the rerun is declined": {[]error{once.Reject(errCardDeclined)}, "reserve, release reserved"},
		} {
			s := newShop(map[string][]error{"charge": append([]error{assert.AnError}, c.rerun...)})
			_, err := s.Do(t.Context(), p.Records, name, book)
			require.ErrorIs(t, err, assert.AnError)
			require.NoError(t, once.Cancel(t.Context(), p.Records, s.RecordID(name)))
			for range 2 {
				_, err = s.Do(t.Context(), p.Records, name, book)
			}
			require.ErrorIs(t, err, once.ErrAborted, name)
			assert.Equal(t, c.want, s.done(), name)
			_, err = s.Do(t.Context(), p.Records, name, purchase{Item: "pen"})
			require.ErrorIs(t, err, once.ErrMismatch, "a cancelled key stays aborted")
		}
	})
}

func TestAJobWaitsForAnOperatorAndThenGoesOnByItself(t *testing.T) {
	sqltest.Patiently(t, func(t *testing.T, p *sqltest.Fixture) {
		s := newShop(map[string][]error{"ship": {assert.AnError}})
		id := s.RecordID("k")
		runWorkers(t, p.Records, s)
		require.NoError(t, s.Start(t.Context(), p.Records, "k", book))
		awaitState(t, p.Records, id, once.InDoubt)
		require.ErrorContains(t, once.Cancel(t.Context(), p.Records, id), `"ship" has neither Undo nor NoUndo`)
		require.NoError(t, once.SettleStep(t.Context(), p.Another(t).Records, id, "ship", "by hand"))
		awaitState(t, p.Records, id, once.Done)
		assert.Equal(t, "reserve, charge", s.done())
	})
}

func TestAJobThatWasCancelledBeforeItBeganNeverRuns(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		job := once.Define("never", func(context.Context, int) (int, error) { t.Error("it ran"); return 0, nil })
		require.NoError(t, job.Start(t.Context(), p.Records, "k", 1))
		require.NoError(t, once.Cancel(t.Context(), p.Records, job.RecordID("k")))
		runWorkers(t, p.Records, job)
		awaitState(t, p.Records, job.RecordID("k"), once.Aborted)

		require.NoError(t, job.Start(t.Context(), p.Another(t).Records, "k", 1))
		_, err := job.Do(t.Context(), p.Records, "k", 1)
		require.ErrorIs(t, err, once.ErrAborted)
	})
}

func TestAJobThatIsCancelledAsItEndsIsNotSaidToBeDone(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		store := runner.NewHandle(recordtest.NewMemory(), report.New(), "")
		server := newFlaky(&testkit.Store{Records: store})
		server.paused.Store(true)
		job := once.Define("late", func(ctx context.Context, n int) (int, error) {
			time.Sleep(time.Minute) // of the fake clock, past the lease
			return n, once.Cancel(ctx, store, "job:late:k")
		})
		_, err := job.Do(t.Context(), server.Records, "k", 1)
		require.ErrorIs(t, err, once.ErrInProgress)
		require.ErrorContains(t, err, "not stored")
		_, err = job.Do(t.Context(), store, "k", 1)
		require.ErrorIs(t, err, once.ErrAborted)
	})
}

func TestAfterACancelNoStepStarts(t *testing.T) {
	t.Parallel()
	store := testkit.Embedded(t).Records
	s := newShop(map[string][]error{"ship": {assert.AnError}})
	opts := map[string]once.Option{
		"reserve": once.Undo(func(ctx context.Context, _ bool) error { return s.do(ctx, "release") }),
		"screen":  once.Added(), "ship": once.NoUndo(),
	}
	deploy := func(steps ...string) error {
		_, err := once.Define("checkout", func(ctx context.Context, _ int) (done bool, err error) {
			for i := 0; i < len(steps) && err == nil; i++ {
				done, err = once.Step(ctx, steps[i], func(ctx context.Context) (bool, error) { return true, s.do(ctx, steps[i]) }, opts[steps[i]])
			}
			return done, err
		}).Do(t.Context(), store, "k", 1)
		return err
	}
	require.ErrorIs(t, deploy("reserve", "ship"), assert.AnError)
	require.NoError(t, once.ForgetStep(t.Context(), store, s.RecordID("k"), "ship"))
	require.NoError(t, once.Cancel(t.Context(), store, s.RecordID("k")))

	require.ErrorIs(t, deploy("ship", "screen", "reserve"), once.ErrAborted)
	assert.Equal(t, "reserve, release", s.done())
}

func TestAJobThatPanicsIsUndoneByACancelThatNoDeploySkips(t *testing.T) {
	t.Parallel()
	store, s := testkit.Embedded(t).Records, newShop(nil)
	deploy := func(opts ...once.Option) error {
		_, err := once.Define("checkout", func(ctx context.Context, _ int) (bool, error) {
			_, _ = once.Step(ctx, "charge", func(ctx context.Context) (bool, error) { return true, s.do(ctx, "charge") }, opts...)
			panic("a bug")
		}).Do(t.Context(), store, "k", 1)
		return err
	}
	refund := once.Undo(func(ctx context.Context, _ bool) error { return s.do(ctx, "refund") })
	assert.Panics(t, func() { _ = deploy(refund) })
	require.NoError(t, once.Cancel(t.Context(), store, s.RecordID("k")))

	require.ErrorContains(t, deploy(), `"charge" had Undo`)
	found, err := once.Inspect(t.Context(), store, s.RecordID("k"))
	require.NoError(t, err)
	assert.Contains(t, found.Failure, "had Undo", "it is the latest")
	require.ErrorIs(t, deploy(refund), once.ErrAborted)
	assert.Equal(t, "charge, refund", s.done())
}

func TestAWorkerThatStopsEndsItsStepAndHandsTheJobOn(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
		gate, second := testkit.NewGate(t), make(chan string, 2)
		define := func(server string) *once.Job[int, bool] {
			return once.Define("two", func(ctx context.Context, _ int) (bool, error) {
				_, _ = once.Step(ctx, "first", func(ctx context.Context) (bool, error) { gate.Pass(); return true, ctx.Err() })
				done, err := once.Step(ctx, "second", func(context.Context) (bool, error) { second <- server; return true, nil })
				if err != nil {
					err = once.Abort(err) // a shutdown must not make this a decision
				}
				return done, err
			}, once.WithLease(time.Hour))
		}
		old := define("old")
		ctx, stop := context.WithCancel(t.Context())
		stopped := testkit.Go(func() error { return once.Work(ctx, p.Records, old) })
		require.NoError(t, old.Start(t.Context(), p.Records, "k", 1))
		gate.Await(t)
		stop()
		gate.Open()
		require.NoError(t, testkit.Receive(t, stopped))
		runWorkers(t, p.Records, define("new"))
		assert.Equal(t, "new", testkit.Receive(t, second))
		assert.Zero(t, p.Logged("a job failed"))
	})
}

func TestWorkersOutlivePanicsAndJobsHaveNoValuesOfTheirCallers(t *testing.T) {
	t.Parallel()
	type key struct{}
	store := testkit.Embedded(t)
	var runs atomic.Int32
	job := once.Define("panics", func(ctx context.Context, _ int) (bool, error) {
		assert.Nil(t, ctx.Value(key{}))
		if runs.Add(1) <= 2 {
			panic("no")
		}
		return true, nil
	})
	assert.PanicsWithValue(t, "no", func() { _, _ = job.Do(context.WithValue(t.Context(), key{}, 1), store.Records, "k", 1) })
	runWorkers(t, store.Records, job)
	awaitState(t, store.Records, job.RecordID("k"), once.Done)
	assert.Equal(t, 1, store.Logged("a job panicked"))
}

func TestADeployMayAddToAnInputButDropsNothing(t *testing.T) {
	t.Parallel()
	type more struct {
		Gift bool
		Card string `json:"card"`
		Item string
	}
	type less struct{ Item string }
	store := testkit.Embedded(t).Records
	require.NoError(t, newShop(nil).Start(t.Context(), store, "k", book))

	_, err := once.Define("checkout", func(context.Context, less) (string, error) { t.Error("it ran"); return "", nil }).
		Do(t.Context(), store, "k", less{"book"})
	require.ErrorIs(t, err, once.ErrMismatch)
	narrow := once.Define("checkout", func(context.Context, less) (string, error) { t.Error("it ran"); return "", nil })
	require.NoError(t, newShop(nil).Start(t.Context(), store, "fixed", book, once.WithFingerprint("same")))
	_, err = narrow.Do(t.Context(), store, "fixed", less{}, once.WithFingerprint("same"))
	require.ErrorContains(t, err, `unknown field "card"`)

	result, err := once.Define("checkout", func(_ context.Context, in more) (string, error) { return in.Item, nil }).
		Do(t.Context(), store, "k", more{Item: "book", Card: "good"})
	assert.Equal(t, []any{"book", nil}, []any{result, err})
}

func TestANumberInAnInputStaysANumber(t *testing.T) {
	t.Parallel()
	type input struct {
		Exact json.Number
		Any   any
	}
	job := once.Define("numbers", func(_ context.Context, in input) (string, error) { return fmt.Sprintf("%s %#v", in.Exact, in.Any), nil })
	store := testkit.Embedded(t).Records
	got, err := job.Do(t.Context(), store, "k", input{"9007199254740993", json.Number("12.5")})
	require.NoError(t, err)
	assert.Equal(t, "9007199254740993 12.5", got)

	_, err = job.Do(t.Context(), store, "rounded", input{Any: json.Number("9007199254740993")})
	require.ErrorContains(t, err, "the input.Any would change")
}

type cash struct {
	Cents    int
	Currency string
}

func (c cash) IsZero() bool { return c.Cents == 0 }

type withDefault struct{ Capture bool }

func (w *withDefault) UnmarshalJSON(text []byte) error {
	type plain withDefault
	w.Capture = true
	return json.Unmarshal(text, (*plain)(w))
}

func TestAJobGetsItsInputThoughThatPassesForZero(t *testing.T) {
	t.Parallel()
	type Gift struct{ Wrap bool }
	type input struct {
		*Gift
		Price    cash
		Override *cash
		Due      *time.Time
		Terms    *withDefault
	}
	store := testkit.Embedded(t).Records
	job := once.Define("echo", func(_ context.Context, in input) (input, error) { return in, nil })
	runWorkers(t, store, job)
	for i, in := range []input{{Price: cash{0, "EUR"}}, {Override: &cash{}}, {Due: &time.Time{}}, {Terms: &withDefault{}}, {Gift: &Gift{}}} {
		here, byWorker := fmt.Sprint("here ", i), fmt.Sprint("worker ", i)
		require.NoError(t, job.Start(t.Context(), store, byWorker, in))
		awaitState(t, store, job.RecordID(byWorker), once.Done)
		for _, key := range []string{here, byWorker} {
			got, err := job.Do(t.Context(), store, key, in)
			require.NoError(t, err)
			assert.Equal(t, in, got)
		}
		require.ErrorIs(t, job.Start(t.Context(), store, here, input{}), once.ErrMismatch)
	}
}

func TestOneJobsAbortIsNotAnothers(t *testing.T) {
	t.Parallel()
	store := testkit.Embedded(t).Records
	inner := once.Define("inner", func(context.Context, int) (int, error) {
		return 0, errors.Join(once.Abort(once.Abort(errSoldOut)), assert.AnError)
	})
	outer := once.Define("outer", func(ctx context.Context, n int) (int, error) { return inner.Do(ctx, store, "k", n) })
	_, err := outer.Do(t.Context(), store, "k", 1)
	require.ErrorIs(t, err, once.ErrInProgress)
	require.ErrorIs(t, err, errSoldOut)
	require.NotErrorIs(t, err, once.ErrAborted)
	awaitState(t, store, inner.RecordID("k"), once.Aborted)
	awaitState(t, store, outer.RecordID("k"), once.Interrupted)
}

func TestMisuseOfAJobIsRefusedBeforeAnyEffect(t *testing.T) {
	t.Parallel()
	store := testkit.Embedded(t)
	nothing := func(context.Context, any) (int, error) { return 0, nil }
	for cause, define := range map[string]func(){
		"a colon":       func() { once.Define("a:b", nothing) },
		"0 bytes":       func() { once.Define("", nothing) },
		"is nil":        func() { once.Define[int, int]("a", nil) },
		"WithWorkers":   func() { once.Define("a", nothing, once.WithWorkers(0)) },
		"a job's steps": func() { once.Define("a", nothing, once.InTx()) },
		"the input":     func() { once.Define("a", func(context.Context, chan int) (int, error) { return 0, nil }) },
		"only unexported": func() {
			once.Define("a", func(context.Context, int) (struct{ n int }, error) { return struct{ n int }{}, nil })
		},
	} {
		func() {
			defer func() { assert.Contains(t, recover(), cause) }()
			define()
		}()
	}
	job := once.Define("a", nothing)
	for cause, input := range map[string]any{"1 MiB": strings.Repeat("x", 1<<20), "as JSON": func() {}, "UTF-8": "\xff", "unexported": struct{ n int }{1}} {
		require.ErrorContains(t, job.Start(t.Context(), store.Records, "k", input), cause)
	}
	require.ErrorContains(t, once.Work(t.Context(), store.Records, job, once.Define("a", nothing)), `two jobs have the name "a"`)
	_, err := job.Run(t.Context(), 1)
	require.ErrorContains(t, err, "InSteps")
	assert.Empty(t, store.Keys())

	never := func(context.Context) (int, error) { t.Error("the step ran"); return 0, assert.AnError }
	undo := func(context.Context, int) error { return nil }
	for cause, opts := range map[string][]once.Option{
		"takes a string":  {once.Undo(func(context.Context, string) error { return nil })},
		"no transactions": {once.Undo(undo, once.InTx())},
		"both":            {once.Undo(undo), once.NoUndo()},
		"takes only":      {once.Undo(undo, once.Added())},
	} {
		_, err := once.Define("b", func(ctx context.Context, _ int) (int, error) { return once.Step(ctx, "s", never, opts...) }).Do(t.Context(), store.Records, cause, 1)
		require.ErrorContains(t, err, cause)
	}
	_, err = once.Do(t.Context(), store.Records, "plain", func(ctx context.Context) (int, error) { return once.Step(ctx, "s", never, once.Undo(undo)) }, once.InSteps())
	require.ErrorContains(t, err, "only in a job")
}
