package runner

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// Abandon leaves the record as it was, unless the work has started or the attempt is finished.
func (a *Attempt) Abandon() {
	if !a.begun {
		_ = a.Finish(record.Ending{Verdict: record.NoVerdict}) // nothing has run that could fail it
	}
}

// Finish stores how the attempt ended. An error means that it did not end so: an outage if its transaction failed to
// commit, and ErrOutcomeUnknown if its steps do not bear it out, its writes committed apart, or earlier doubt remains.
func (a *Attempt) Finish(ending record.Ending) error {
	a.leaveWork()
	return a.conclude(func() machine.Next { return a.machine.End(a.exit(ending)) })
}

// leaveWork comes before the ending.
func (a *Attempt) leaveWork() {
	a.begun = true
	a.silence()
	a.run.end()
	if a.endRerun != nil {
		a.endRerun()
	}
}

func (a *Attempt) exit(ending record.Ending) machine.Exit {
	return machine.Exit{
		Ending: ending, Now: time.Now(), HasClaim: a.claim != nil, HasTx: a.run.tx != nil, ByWorker: a.assignment != nil, Stopping: a.stopping(),
	}
}

// conclude tells the machine its last event, and stores the ending.
func (a *Attempt) conclude(last func() machine.Next) error {
	if next := a.tell(context.Background(), last); next.Err != nil {
		return next.Err
	}
	final := a.machine.Final()
	a.inDoubt = final.Record != nil && final.Record.IsInDoubt()
	if final.Entry == machine.RemoveEntry { // the job has ended, perhaps without a write that needed the claim
		_ = a.ensureClaim(context.Background()) // or else the ending is not stored
	}
	switch {
	case final.Committed:
		a.release()
	case a.claim == nil:
		a.leaveUnclaimed(final)
		return cmp.Or(final.ErrUnlessStored, final.Err)
	case !a.end(final):
		return cmp.Or(final.ErrUnlessStored, final.Err)
	}
	return final.Err
}

// LeftInDoubt reports whether Finish has left the record in doubt.
func (a *Attempt) LeftInDoubt() bool { return a.inDoubt }

// leaveUnclaimed is for an attempt that has no record, or has never needed to claim it.
func (a *Attempt) leaveUnclaimed(final *machine.Final) {
	if !a.recorded() {
		return
	}
	a.store.reportLapse(context.Background(), a.work, a.previous)
	if final.Noted != nil && !record.IsNewLapse(a.previous) {
		_, _ = a.store.Swap(context.Background(), a.work.ID, a.previous, final.Noted) // or else the next run tries
	}
	if a.assignment == nil {
		return
	}
	wait := record.FirstBackOff // the job has ended, if only this attempt could have stored that
	if final.Entry == machine.BackOffEntry {
		wait = a.previous.BackOffUnclaimed()
	}
	_, _ = a.store.Schedule(context.Background(), a.work.Job, a.work.ID, wait) // or else it is due after unclaimedFor
}

// end sends the ending, and reports whether that is stored by the time it returns. The back end goes on trying.
func (a *Attempt) end(final *machine.Final) (stored bool) {
	s, w := a.store, a.work
	var decided atomic.Bool // by whichever is first: the ending lands, or end returns
	a.crash.end(a, final.Record, func(err error) {
		late := err == nil && decided.Swap(true)
		a.release()
		if late && final.Entry != machine.KeepEntry {
			go a.changeEntry(final)
		}
		if final.MayRepeat && errors.Is(err, lease.ErrTaken) {
			s.Log(report.Each, slog.LevelError, "work ended after its record was taken over, and may have run twice", "id", w.ID, "label", w.Label, "step", final.Step)
		}
	})
	if final.NewDoubt {
		s.reportDoubt(w, final.Record)
	}
	if stored = decided.Swap(true); stored {
		a.changeEntry(final)
	}
	return stored
}

// changeEntry is for when the ending has landed. If its write fails, the entry is due within a lease.
// A wake or a start that has come during the attempt then takes effect.
func (a *Attempt) changeEntry(final *machine.Final) {
	if final.Entry == machine.ScheduleEntry {
		_, _ = a.store.Schedule(context.Background(), final.Record.Job.Name, a.work.ID, final.Record.LookIn(time.Now()))
	}
	// Starts that have waited for this run may be put off for long. So its entry stays until they are delivered.
	if (final.Entry == machine.ScheduleEntry || a.recurs) && !a.store.DeliverAfterAttempt(a.work.ID) {
		return
	}
	if final.Entry == machine.RemoveEntry && a.due.ID != "" {
		a.store.Remove(a.due)
	}
}

func (s *Store) reportDoubt(w *record.Work, r *record.Record) {
	s.Emit(event.Event{Kind: event.KindRecord, Outcome: report.OutcomeInDoubt, Label: w.Label})
	if !w.SettlesDoubt() || w.Resumes(r) { // otherwise the next caller sees to it
		limit := report.Each
		if r.Lapsed() { // it is now marked as reported, so Watch will not log it
			limit = report.Always
		}
		s.Log(limit, slog.LevelError, "a record is in doubt", "id", w.ID, "label", w.Label, "host", r.Host, "cause", r.Cause(), r.NotesAttr())
	}
}
