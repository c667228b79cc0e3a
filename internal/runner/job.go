package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/record"
)

var errJobPanicked = errors.New("the job panicked, or its goroutine exited")

// doJob is the whole of an attempt that has nothing to do but its job.
func (a *Attempt) doJob(ctx context.Context, job *JobType) (result string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a.Bind(ctx, cancel)
	defer a.Abandon()
	if _, err := a.Start(); err != nil {
		return "", record.NotEnded(err)
	}
	defer func() {
		if errors.Is(a.Finish(record.Ending{Verdict: record.VerdictInDoubt}), machine.ErrEndNotStored) {
			result, err = "", record.NotEnded(machine.ErrEndNotStored)
		}
	}()
	a.crash.point(a, "after the job is claimed")
	return a.runJob(ctx, job, a.tell(ctx, a.machine.RunJob))
}

// runJob calls the job's function and its undos for as long as the machine asks for them. The job gets only the trace
// and the end of its caller's context.
func (a *Attempt) runJob(caller context.Context, job *JobType, next machine.Next) (result string, err error) {
	ctx := endingWith(context.WithValue(a.store.Detached(caller), runKey{}, &a.run), caller)
	defer func() {
		if next.Do == machine.Return {
			return
		}
		failure := errJobPanicked
		if panicked := recover(); panicked != nil {
			failure = fmt.Errorf("panic: %v", panicked)
			defer panic(panicked)
		}
		a.tell(ctx, func() machine.Next { return a.machine.Panicked(failure) })
	}()
	for next.Do != machine.Return {
		switch next.Do {
		case machine.CallUndo:
			err := a.undoOf(next.Name)(ctx, record.UndoPrefix+next.Name, next.Text)
			next = a.tell(ctx, func() machine.Next { return a.machine.Undone(err) })
			continue
		case machine.CollectUndos:
			err = a.collectUndos(ctx, job, next.Text)
		default:
			result, err = job.Run(ctx, next.Text)
		}
		next = a.tell(ctx, func() machine.Next { return a.machine.Returned(result, err, ended(ctx)) })
	}
	return next.Text, next.Err
}

// collectUndos runs an aborted job. The panic that it was cancelled for must not keep it from its undos.
func (a *Attempt) collectUndos(ctx context.Context, job *JobType, input string) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			a.store.logPanic(a.work.ID, job.Work.Job, panicked)
			err = fmt.Errorf("panic: %v", panicked)
		}
	}()
	_, err = job.Run(ctx, input)
	return err
}

// keepUndo needs the mutex.
func (a *Attempt) keepUndo(step string, undo UndoFunc) {
	if a.undos == nil {
		a.undos = map[string]UndoFunc{}
	}
	a.undos[step] = undo
}

func (a *Attempt) undoOf(step string) UndoFunc {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.undos[step]
}
