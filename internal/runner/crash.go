package runner

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/record"
)

// This is package oncetest's way to end an attempt at a job as a dead process would. A step's effect lies
// between two writes to the record, so the points on either side of each write are on either side of each effect too.

// ErrCrashed is what DoJob returns once its attempt has died.
var ErrCrashed = errors.New("the attempt has died")

type crashKey struct{}

// WithFaults has DoJob ask strikes at each point of its attempt. If the attempt dies, its lease has lapsed when DoJob returns.
func WithFaults(ctx context.Context, strikes func(point string) bool) context.Context {
	return context.WithValue(ctx, crashKey{}, &faults{strikes: strikes})
}

// RecurrenceIn is nil under WithFaults, where one run is tried as a job that runs once.
func (j *JobType) RecurrenceIn(ctx context.Context) *record.Recurrence {
	if j.Recurrence == nil || ctx.Value(crashKey{}) != nil {
		return nil
	}
	return j.Recurrence
}

// faults lasts from one attempt to the next.
type faults struct {
	strikes    func(point string) bool
	unanswered string // the step whose answer was lost, until its rerun has been turned away
}

// crash is the faults of one attempt. Its methods accept nil, which has none.
type crash struct {
	*faults
	dead, ended bool
}

var (
	errAnswerLost = errors.New("oncetest: the provider's answer was lost")
	errTurnedAway = errors.New("oncetest: the provider has turned the call away")
)

// garble may lose the result of a call to a provider. It also gives a call that was turned away its verdict.
func (c *crash) garble(step *Step, ending record.Ending) record.Ending {
	switch {
	case c == nil, c.dead:
	case errors.Is(ending.Err, errTurnedAway):
		ending.Verdict = record.VerdictNotStarted
	case ending.Verdict == record.VerdictDone && !step.InTx && !step.ReadOnly && c.strikes("the answer of "+step.Name+" is lost"):
		c.unanswered = step.Name
		return record.Ending{Verdict: record.VerdictInDoubt, Failure: errAnswerLost.Error(), Err: errAnswerLost}
	}
	return ending
}

func (c *crash) turnsAway(step *Step) bool {
	if c == nil || c.unanswered != step.Name {
		return false
	}
	c.unanswered = ""
	return true
}

// doJobOrCrash is doJob, unless ctx is from WithFaults.
func (a *Attempt) doJobOrCrash(ctx context.Context, job *JobType) (result string, err error) {
	faults, _ := ctx.Value(crashKey{}).(*faults)
	if faults == nil || a.claim == nil {
		return a.doJob(ctx, job)
	}
	a.crash, err = &crash{faults: faults}, record.NotEnded(errJobPanicked)
	over := make(chan struct{})
	go func() {
		defer close(over)
		defer func() {
			if panicked := recover(); panicked != nil { // a worker would outlive it
				err = record.NotEnded(fmt.Errorf("panic: %v", panicked))
			}
		}()
		result, err = a.doJob(ctx, job)
	}()
	if <-over; !a.crash.dead {
		return result, err
	}
	_ = a.lease.Stop()
	if err := a.crash.lapse(ctx, a); err != nil {
		return "", fmt.Errorf("the lease of a dead attempt could not be ended: %w", err)
	}
	return "", ErrCrashed
}

func (c *crash) hasHappened() bool { return c != nil && c.dead }

// point may end the goroutine, so that the job's own handling of errors does not run either.
func (c *crash) point(a *Attempt, name string) {
	if c == nil || name == "" || !c.strikes(name) {
		return
	}
	c.dead = true
	if tx := a.takeStepTx(); tx != nil {
		_ = tx.Rollback() // what has escaped it stays, as after a crash
	}
	runtime.Goexit()
}

func (c *crash) before(a *Attempt, w machine.Write) {
	if c != nil {
		name, _ := pointsAround(w)
		c.point(a, name)
	}
}

func (c *crash) after(a *Attempt, w machine.Write) {
	if c != nil {
		_, name := pointsAround(w)
		c.point(a, name)
	}
}

// pointsAround names the points on either side of a write. A write that leaves nothing has none.
func pointsAround(w machine.Write) (before, after string) {
	switch step := w.Step.Name; {
	case w.Kind == machine.Replace:
		return "before the decision is stored", "after the decision is stored"
	case w.Kind == machine.CommitStep:
		return "after " + step, "after " + step + " commits"
	case w.Kind != machine.SaveStep:
		return "", ""
	case w.Step.State == record.StepBegun:
		return "before the start of " + step + " is stored", "before " + step
	case w.Step.State == record.StepOpen:
		return "after " + step, "after the failure of " + step + " is stored"
	case w.Step.State == record.StepFailed:
		return "before the failure of " + step + " is kept", "after the failure of " + step + " is kept"
	default:
		return "after " + step, "after the result of " + step + " is stored"
	}
}

// end is Claim.End, with a point on either side.
func (c *crash) end(a *Attempt, next *record.Record, over func(error)) {
	if c == nil {
		a.claim.End(next, over)
		return
	}
	c.point(a, "before the ending is stored")
	over(c.endNow(a, next))
	c.point(a, "after the ending is stored")
}

func (c *crash) endNow(a *Attempt, next *record.Record) error {
	stored := make(chan error, 1)
	c.ended = true
	a.claim.End(next, func(err error) { stored <- err })
	return <-stored
}

// lapse leaves the record as it is stored, but for a lease that has run out.
func (c *crash) lapse(ctx context.Context, a *Attempt) error {
	if c.ended {
		return nil
	}
	found, err := a.store.Read(ctx, a.work.ID)
	if err != nil {
		return err
	}
	left := *found
	left.Owner, left.TTL = record.NewOwner(), left.DoubtRetention-time.Minute // SQL keeps renewals apart, by their owner
	return c.endNow(a, &left)
}
