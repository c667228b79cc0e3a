package runner

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// This is package oncetest's way to end an attempt at a job as a dead process would. A step's effect lies
// between two writes to the record, so the points on either side of each write are on either side of each effect too.

// ErrCrashed is what DoJob returns once its attempt has died.
var ErrCrashed = errors.New("the attempt has died")

type crashKey struct{}

// WithCrashes has DoJob ask dies at each point of its attempt. If that dies, its lease has lapsed when DoJob returns.
func WithCrashes(ctx context.Context, dies func(point string) bool) context.Context {
	return context.WithValue(ctx, crashKey{}, dies)
}

// doJobOrCrash is doJob, unless ctx is from WithCrashes.
func (a *Attempt) doJobOrCrash(ctx context.Context, job *JobType) (result string, err error) {
	dies, _ := ctx.Value(crashKey{}).(func(string) bool)
	if dies == nil || a.claim == nil {
		return a.doJob(ctx, job)
	}
	m := &mortalClaim{claim: a.claim, dies: dies}
	a.mu.Lock()
	a.claim = m
	a.mu.Unlock()
	over := make(chan struct{})
	go func() {
		defer close(over)
		err = record.NotEnded(errJobPanicked)
		defer func() {
			if panicked := recover(); panicked != nil { // a worker would outlive it
				err = record.NotEnded(fmt.Errorf("panic: %v", panicked))
			}
			if !m.dead {
				_ = a.Finish(record.Ending{Verdict: record.VerdictInDoubt}) // only an answer can disagree with a job
			}
		}()
		result, err = m.run(ctx, a, job)
	}()
	if <-over; !m.dead {
		return result, err
	}
	a.run.end()
	_ = a.lease.Stop()
	if err := m.lapse(ctx, a); err != nil {
		return "", fmt.Errorf("the lease of a dead attempt could not be ended: %w", err)
	}
	return "", ErrCrashed
}

// mortalClaim has a point before and after each write. To die there is to end the goroutine, so that
// the job's own handling of errors does not run either.
type mortalClaim struct {
	mu    sync.Mutex // for a renewal, which reads claim on another goroutine
	claim record.Claim

	dies        func(point string) bool
	tx          record.Tx // while one is open
	dead, ended bool
}

func (m *mortalClaim) run(ctx context.Context, a *Attempt, job *JobType) (string, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a.Bind(ctx, cancel)
	if _, err := a.Start(); err != nil {
		return "", record.NotEnded(err)
	}
	m.point("after the job is claimed")
	return a.steps.runJob(ctx, job)
}

func (m *mortalClaim) point(name string) {
	if m.dead = m.dead || m.dies(name); !m.dead {
		return
	}
	if tx := m.takeTx(); tx != nil {
		_ = tx.Rollback() // what has escaped it stays, as after a crash
	}
	runtime.Goexit()
}

func (m *mortalClaim) takeTx() (tx record.Tx) {
	tx, m.tx = m.tx, nil
	return tx
}

func (m *mortalClaim) Renew(length time.Duration, done func(error)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.claim.Renew(length, done)
}

func (m *mortalClaim) Save(step record.Step) error {
	before, after := "after "+step.Name, "after the result of "+step.Name+" is stored"
	switch step.State {
	case record.StepBegun:
		before, after = "before the start of "+step.Name+" is stored", "before "+step.Name
	case record.StepOpen:
		after = "after the failure of " + step.Name + " is stored"
	case record.StepFailed:
		before, after = "before the failure of "+step.Name+" is kept", "after the failure of "+step.Name+" is kept"
	}
	m.point(before)
	defer m.point(after)
	return m.claim.Save(step)
}

func (m *mortalClaim) Replace(next *record.Record) (record.Claim, error) {
	m.point("before the decision is stored")
	defer m.point("after the decision is stored")
	claim, err := m.claim.Replace(next)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.claim = claim
	return m, nil
}

func (m *mortalClaim) End(next *record.Record, over func(error)) {
	m.point("before the ending is stored")
	over(m.endNow(next))
	m.point("after the ending is stored")
}

func (m *mortalClaim) endNow(next *record.Record) error {
	stored := make(chan error, 1)
	m.ended = true
	m.claim.End(next, func(err error) { stored <- err })
	return <-stored
}

// lapse leaves the record as it is stored, but for a lease that has run out.
func (m *mortalClaim) lapse(ctx context.Context, a *Attempt) error {
	if m.ended {
		return nil
	}
	found, err := a.store.Read(ctx, a.work.ID)
	if err != nil {
		return err
	}
	left := *found
	left.Owner, left.TTL = record.NewOwner(), left.DoubtRetention-time.Minute // SQL keeps renewals apart, by their owner
	return m.endNow(&left)
}

// backendsOwn returns a claim as its back end knows it.
func backendsOwn(claim record.Claim) record.Claim {
	if m, ok := claim.(*mortalClaim); ok {
		return m.claim
	}
	return claim
}

// endedBy returns a step's new transaction as the holder of claim must end it.
func endedBy(claim record.Claim, tx record.Tx, step string) record.Tx {
	m, ok := claim.(*mortalClaim)
	if !ok {
		return tx
	}
	m.tx = tx
	m.point("before " + step)
	return mortalTx{m, step}
}

type mortalTx struct {
	claim *mortalClaim
	step  string
}

func (t mortalTx) Commit(ending *record.Record, step *record.Step) error {
	t.claim.point("after " + t.step)
	defer t.claim.point("after " + t.step + " commits")
	return t.claim.takeTx().Commit(ending, step)
}

func (t mortalTx) Rollback() error { return t.claim.takeTx().Rollback() }
