package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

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
	if next.Do == machine.Return {
		return next.Text, next.Err
	}
	watchdog := a.watchJob(endingWith(context.WithValue(a.store.Detached(caller), runKey{}, &a.run), caller), job)
	defer watchdog.stop()
	ctx := watchdog.ctx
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
		call := func() (err error) {
			if next.Do == machine.CallUndo {
				return a.undoOf(next.Name)(ctx, record.UndoPrefix+next.Name, next.Text)
			}
			result, err = job.Run(ctx, next.Text)
			return err
		}
		watchdog.betweenSteps()
		// A panic must keep neither an aborted job from its undos, nor an earlier undo from running.
		if next.Do == machine.CollectUndos || next.Independent {
			err = a.outlivePanic(job, call)
		} else {
			err = call()
		}
		watchdog.rest()
		next = a.tell(ctx, func() machine.Next {
			if next.Do == machine.CallUndo {
				return a.machine.Undone(err)
			}
			return a.machine.Returned(result, err, ended(ctx), time.Now())
		})
	}
	return next.Text, next.Err
}

func (a *Attempt) outlivePanic(job *JobType, call func() error) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			a.logPanic(job.Work.Job, panicked)
			err = fmt.Errorf("panic: %v", panicked)
		}
	}()
	return call()
}

func (a *Attempt) logPanic(name string, panicked any) {
	a.log(slog.LevelError, "a job panicked", "job", name, "panic", panicked, "stack", string(debug.Stack()))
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
