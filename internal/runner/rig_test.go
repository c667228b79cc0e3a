package runner_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
)

// These tests run in a synctest bubble, on the back end in memory: time passes only when they say so.

const id = "k"

func newStore(backend record.Backend) *runner.Store {
	reporter := report.New()
	reporter.Logger = slog.New(slog.DiscardHandler)
	return runner.Of(runner.NewHandle(backend, reporter, ""))
}

// caller is one call of Do, in a process of its own, whose work ends when a test says.
type caller struct {
	record.Backend
	work   record.Work
	lookUp func() (record.Ending, error)

	paused  atomic.Bool // its renewals do not arrive
	ending  chan record.Ending
	ctx     context.Context // of its work; nil unless that began
	outcome string          // empty until Do has returned
}

// call returns once the caller has its outcome, waits, or is at work.
func call(t *testing.T, backend record.Backend, adjust ...func(*caller)) *caller {
	c := &caller{Backend: backend, work: record.NewWork(record.KindFunc), ending: make(chan record.Ending)}
	c.work.ID, c.work.Fingerprint = id, "a"
	for _, f := range adjust {
		f(c)
	}
	go func() { c.outcome = c.do(t.Context()) }()
	synctest.Wait()
	return c
}

func otherPayload(c *caller) { c.work.Fingerprint = "b" }

func reruns(c *caller) { c.work.Reruns = true }

func recovers(found bool, err error) func(*caller) {
	return func(c *caller) {
		c.work.Recovers = true
		c.lookUp = func() (record.Ending, error) {
			if !found {
				return record.Ending{Verdict: record.VerdictNotStarted}, err
			}
			return record.Ending{Verdict: record.VerdictDone, Result: "found"}, err
		}
	}
}

func (c *caller) atWork() bool { return c.ctx != nil && c.outcome == "" }

func (c *caller) end(effect record.Verdict, payload string) {
	c.ending <- record.Ending{Verdict: effect, Result: payload, Failure: "failed"}
	synctest.Wait()
}

func (c *caller) do(ctx context.Context) (outcome string) {
	attempt, found, err := newStore(c).Begin(ctx, &c.work)
	if err != nil {
		return describeError(err)
	}
	if attempt == nil {
		return "finds " + describe(found)
	}
	attempt.Bind(context.WithCancelCause(context.WithoutCancel(ctx)))
	defer attempt.Abandon()
	ending, outcome := record.Ending{Verdict: record.VerdictNotStarted}, "recovered"
	if attempt.LookUp() != nil {
		if ending, err = c.lookUp(); err != nil {
			return describeError(attempt.Inconclusive(err))
		}
	}
	if ending.Verdict == record.VerdictNotStarted {
		if ctx, err = attempt.Start(); err != nil {
			return describeError(err)
		}
		c.ctx = ctx
		ending, outcome = <-c.ending, "ran"
	}
	if err := attempt.Finish(ending); err != nil {
		return describeError(err)
	}
	return outcome
}

func (c *caller) Claim(ctx context.Context, id string, previous, next *record.Record) (record.Claim, *record.Record, error) {
	claim, found, err := c.Backend.Claim(ctx, id, previous, next)
	if claim != nil {
		claim = pausable{claim, &c.paused}
	}
	return claim, found, err
}

type pausable struct {
	record.Claim
	paused *atomic.Bool
}

func (p pausable) Renew(length time.Duration, done func(error)) {
	if p.paused.Load() {
		go done(outage.ErrUnavailable)
		return
	}
	p.Claim.Renew(length, done)
}

func advance(d time.Duration) {
	time.Sleep(d) // of the bubble's clock
	synctest.Wait()
}

func describeError(err error) string {
	for name, sentinel := range map[string]error{
		"ok": nil, "in progress": record.ErrInProgress, "mismatch": record.ErrMismatch, "unknown": record.ErrOutcomeUnknown,
		"not found": record.ErrNotFound, "settled": record.ErrSettled, "corrupt": record.ErrCorrupt, "outage": outage.ErrUnavailable,
	} {
		if errors.Is(err, sentinel) {
			return name
		}
	}
	return err.Error()
}

// describe gives a record's state, fingerprint and payload.
func describe(r *record.Record) string {
	if r == nil || r.Vacant() {
		return "none"
	}
	state := map[record.State]string{record.Running: "running", record.Done: "done", record.Rejected: "rejected", record.InDoubt: "doubt"}[r.State]
	if r.Lapsed() {
		state = "lapsed"
	}
	return fmt.Sprintf("%s(%s,%s)", state, r.Fingerprint, r.Result)
}

func stored(t *testing.T, backend record.Backend) *record.Record {
	r, _ := backend.Read(t.Context(), id) // its only error is that there is none
	return r
}
