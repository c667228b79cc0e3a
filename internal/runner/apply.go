package runner

import (
	"context"
	"log/slog"

	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// tell gives the machine an event, and applies the writes that follow from it. It returns what is to be done then.
func (a *Attempt) tell(ctx context.Context, event func() machine.Next) machine.Next {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.crash.hasHappened() {
		return machine.Next{Err: ErrCrashed}
	}
	next := event()
	for next.Do == machine.Store {
		a.crash.before(a, next.Write)
		err := a.write(ctx, next.Write)
		a.crash.after(a, next.Write)
		next = a.machine.Written(err)
	}
	for _, r := range a.machine.TakeReports() {
		level := slog.LevelError
		if r.Warning {
			level = slog.LevelWarn
		}
		a.log(level, r.Message, r.Attrs...)
	}
	return next
}

// log adds what an operator needs to find the work.
func (a *Attempt) log(level slog.Level, message string, attrs ...any) {
	attrs = append([]any{"id", a.work.ID, "label", a.work.Label}, attrs...)
	a.store.Log(report.Each, level, message, append(attrs, a.running.NotesAttr())...)
}

func (a *Attempt) write(ctx context.Context, w machine.Write) error {
	switch w.Kind {
	case machine.CommitEnding:
		return a.run.tx.Commit(w.Record, nil)
	case machine.RollBackWork:
		return a.run.tx.Rollback()
	case machine.CommitStep:
		return a.takeStepTx().Commit(nil, new(w.Step))
	case machine.RollBackStep:
		return a.takeStepTx().Rollback()
	case machine.Schedule:
		return a.schedule(ctx, w.Job)
	}
	if !a.recorded() {
		return nil
	}
	if err := a.ensureClaim(ctx); err != nil {
		return err
	}
	if w.Kind == machine.Replace {
		return a.replaceClaim(w.Record)
	}
	return a.claim.Save(w.Step)
}

// schedule has the job due after a lease at the latest.
func (a *Attempt) schedule(ctx context.Context, job string) (err error) {
	a.due, err = a.store.Schedule(ctx, job, a.work.ID, a.work.Lease)
	return err
}

func (a *Attempt) takeStepTx() (tx record.Tx) {
	tx, a.stepTx = a.stepTx, nil
	return tx
}
