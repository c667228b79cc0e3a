package machine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// Exit is what the runner knows when the work has returned, or will not begin.
type Exit struct {
	record.Ending
	Now      time.Time
	HasClaim bool // otherwise nothing can be stored
	HasTx    bool // the work's own transaction is open
	ByWorker bool // otherwise a caller has made the attempt, whatever the job's back-off
	Stopping bool // its worker is to stop, so what failed is not held against the job
}

// Final is how an attempt has ended.
type Final struct {
	// Record takes the place of the running one. If it is nil, there is to be none.
	Record *record.Record
	// Committed means that Record was stored with the work's transaction.
	Committed bool
	// Noted is what an attempt without a claim may swap in instead: the record as it was, with news for the operator.
	Noted *record.Record
	// Entry is what becomes of the job's entry among the due.
	Entry EntryChange

	// Err says why the attempt did not end as its work said. ErrUnlessStored is given instead while Record is not stored.
	Err, ErrUnlessStored error

	// NewDoubt means that Record is in doubt, and what the attempt took over was not.
	NewDoubt bool
	// MayRepeat means that only Record tells of an effect, which whoever has taken the record over may then repeat.
	// Step names the step of that effect, if it has one.
	MayRepeat bool
	Step      string
}

// End is the one function that ends an attempt. It answers Return, and [Attempt.Final] then has the ending.
func (a *Attempt) End(exit Exit) Next {
	if a.phase == Ended {
		return refuse(ErrEnded)
	}
	last := a.phase
	a.phase = Ended
	switch {
	case a.call.hasOpenTx():
		return a.write(Write{Kind: RollBackStep}, func(err error) Next {
			a.abandonStep(err)
			return a.conclude(exit, last, nil)
		})
	case !exit.HasTx:
		return a.conclude(exit, last, nil)
	case exit.Verdict != record.VerdictDone:
		return a.write(Write{Kind: RollBackWork}, func(err error) Next { return a.conclude(exit, last, err) })
	}
	done := a.work.OnEnd(*a.running, a.previous, exit.Ending, record.Done)
	return a.write(Write{Kind: CommitEnding, Record: done}, func(err error) Next {
		if err != nil {
			return a.conclude(exit, last, err)
		}
		a.final = Final{Record: done, Committed: true}
		return Next{}
	})
}

// Final returns what End has decided.
func (a *Attempt) Final() *Final { return &a.final }

// HasEnded reports whether the attempt has been told its last event.
func (a *Attempt) HasEnded() bool { return a.phase == Ended }

// abandonStep takes the end of the transaction of a step that has outlived its work.
func (a *Attempt) abandonStep(rollBackErr error) {
	if rollBackErr == nil {
		return
	}
	failure, begun := a.reportEscapedWrites(rollBackErr, "its work ended before it"), a.call.begun
	begun.Result, begun.Serial = record.FailureText(failure.Error()), begun.Serial+1
	a.steps.put(begun)
	a.changed, a.stop = true, stop{err: fmt.Errorf("%w: %w", record.ErrOutcomeUnknown, failure)}
}

// draft is an ending on its way through the rules that may overrule the work's own word.
type draft struct {
	record.Ending
	state record.State
	err   error
}

// conclude decides the ending, once every transaction is over. txErr is how that of the work has failed, if it has.
func (a *Attempt) conclude(exit Exit, last Phase, txErr error) Next {
	wasInDoubt := a.previous != nil && a.previous.IsInDoubt()
	inSteps := a.work.InSteps && last != Claimed
	var noted *record.Record
	if inSteps {
		noted = a.passOnNotes()
	}

	d := draft{Ending: exit.Ending, state: a.work.StateAfter(exit.Verdict)}
	switch {
	case inSteps && a.running.Job != nil:
		a.final = a.concludeJob(exit)
	case inSteps:
		d = a.bySteps(d, last)
		a.final = a.byEvidence(&d, exit.Ending)
	default:
		d = a.byTransaction(d, txErr)
		a.final = a.byEvidence(&d, exit.Ending)
	}

	f := &a.final
	f.NewDoubt = !wasInDoubt && f.Record != nil && f.Record.IsInDoubt()
	f.Step, f.Noted = a.steps.unstored, noted
	f.MayRepeat = f.Step != "" || a.work.Mode() == record.Plain && (d.Verdict == record.VerdictDone || d.Verdict == record.VerdictInDoubt)
	if exit.HasClaim && wasInDoubt && d.Verdict == record.NoVerdict && a.Recovering() {
		a.warn("recovery left a record in doubt")
	}
	return Next{}
}

// byEvidence turns the draft into the record that stays. said is the work's own word.
//
// Only evidence ends the doubt that the attempt has taken over: a result or a rejection that stands.
func (a *Attempt) byEvidence(d *draft, said record.Ending) Final {
	r := *a.running
	switch {
	case !a.Recovering(), said.Verdict == record.NoVerdict, said.EndsDoubt() && d.err == nil:
	case said.Verdict == record.VerdictInDoubt && a.work.Mode() == record.Plain, errors.Is(d.err, record.ErrCommittedApart): // this attempt is in doubt too
	default:
		if d.Verdict = record.NoVerdict; a.changed { // the record goes back as it was, unless there are steps to keep
			d.Verdict, d.state, r.Mode = record.VerdictInDoubt, record.InDoubt, record.Plain
		}
		if d.err == nil && said.Verdict != record.VerdictInDoubt {
			d.err = stillInDoubt(said.Err)
		}
	}
	return Final{Record: a.work.OnEnd(r, a.previous, d.Ending, d.state), Err: d.err}
}

func (a *Attempt) byTransaction(d draft, txErr error) draft {
	switch {
	case errors.Is(txErr, record.ErrCommittedApart):
		failure := a.reportEscapedWrites(txErr, d.Failure)
		return draft{record.Ending{Failure: failure.Error()}, record.InDoubt, fmt.Errorf("%w: %w", record.ErrOutcomeUnknown, failure)}
	case txErr != nil:
		d.state, d.err = record.Free, txErr
	}
	return d
}

// bySteps puts the steps into the attempt's record, and returns the ending that they allow.
func (a *Attempt) bySteps(d draft, last Phase) draft {
	// No retry will mend work that succeeds without one of its steps, or whose reruns are over. That is for an operator.
	escalates := a.resuming() && a.previous.State == record.Interrupted &&
		(d.Verdict == record.VerdictDone && a.stop.err == nil || a.previous.AwaitsOperator())
	*a.running = a.withSteps()
	a.running.Mode = record.InSteps
	if err := a.objection(d.Verdict); err != nil {
		d.Verdict, d.Failure, d.state, d.err = record.VerdictInDoubt, err.Error(), record.InDoubt, err
	} else {
		d = a.withoutObjection(d, last)
	}
	if a.resuming() && !a.changed && !d.state.Ended() && !escalates {
		d.Verdict = record.NoVerdict // the record goes back as it was, to an owner that may only have paused
	}
	return d
}

func (a *Attempt) withoutObjection(d draft, last Phase) draft {
	r := a.running
	if a.stop.err != nil {
		d.Failure = a.stop.err.Error()
	}
	switch {
	case d.Verdict == record.VerdictNotStarted && a.doubt() != nil:
		d.err = stillInDoubt(d.Err)
	case d.Verdict == record.VerdictRejected && record.IsStoreFailure(a.stop.err): // a step may have committed unseen
		d.Verdict, d.state, d.err = record.VerdictInDoubt, record.Free, a.stop.err
	}
	switch {
	case last == StartingOver && d.state != record.Done:
		r.Steps, r.Provider.Round, r.Provider.Spent = nil, r.Provider.Round+1, !a.work.FixedProviderKey
	case slices.ContainsFunc(r.Steps, r.NeedsOperator):
		d.state = record.InDoubt
	case d.state == record.Free && record.HasEffect(r.Steps):
		d.state = record.Interrupted
	}
	return d
}

// objection says why the steps do not bear out the work's word on its effect, if they do not.
func (a *Attempt) objection(verdict record.Verdict) error {
	switch doubt := a.doubt(); {
	case a.stop.cause == byStartOver:
		return a.stop.err
	case verdict != record.VerdictDone && verdict != record.VerdictRejected:
		return nil
	case errors.Is(a.stop.err, ErrUnmet):
		return a.stop.err
	case doubt != nil:
		return doubt
	case verdict == record.VerdictRejected:
	case a.stop.err != nil:
		return fmt.Errorf("%w: %w", record.ErrOutcomeUnknown, a.stop.err)
	case a.call != nil:
		return fmt.Errorf("%w: a step was still running", record.ErrOutcomeUnknown)
	}
	return a.checkAllMet()
}

// passOnNotes is for an attempt that has started no step, and so gives back the record that it took over. That record
// gets what the run has learnt for the operator, which changes nothing for its owner or for an operator who has read it.
// It returns the record, or nil if there is nothing new.
func (a *Attempt) passOnNotes() *record.Record {
	if !a.resuming() || a.changed {
		return nil
	}
	r := *a.previous
	r.Steps = slices.Clone(r.Steps)
	for i, step := range a.steps.list[:len(r.Steps)] {
		r.Steps[i].Returns, r.Steps[i].Resumable = step.Returns, step.Resumable
	}
	if slices.Equal(r.Steps, a.previous.Steps) {
		return nil
	}
	a.previous = &r
	return &r
}
