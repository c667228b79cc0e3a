package runner

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/machine"
)

// The default time limits of a job's code: of a step or what lies between two, and of a step in a transaction.
const (
	defaultTimeout   = 15 * time.Minute
	defaultTxTimeout = time.Minute
	// longestGrace is the most that code gets to return once its context has ended.
	longestGrace = 30 * time.Second
)

// watchdog times a job's own code, one stretch after another. Its methods accept nil, which is for work without a job.
type watchdog struct {
	attempt *Attempt
	job     *JobType
	ctx     context.Context // the job's
	end     context.CancelCauseFunc

	mu      sync.Mutex
	alarm   alarm.Alarm
	stretch stretch
	at      time.Time // when the alarm is to ring; zero while the library is at work
	overdue bool      // the stretch's context has ended
	stopped bool
}

// stretch is a step's function, its look-up, or the job's code between two steps. As an error, it has passed its limit.
type stretch struct {
	step  string // empty between steps
	limit time.Duration
}

func (s stretch) Error() string {
	if s.step == "" {
		return fmt.Sprintf("the job's code outside its steps has passed its time limit of %v", s.limit)
	}
	return fmt.Sprintf("the step %q has passed its time limit of %v", s.step, s.limit)
}

func (stretch) Unwrap() error { return context.DeadlineExceeded }

// watchJob returns a watchdog whose context is for the job's code.
func (a *Attempt) watchJob(ctx context.Context, job *JobType) *watchdog {
	w := &watchdog{attempt: a, job: job}
	w.ctx, w.end = context.WithCancelCause(ctx)
	w.alarm.Ringer = w
	a.watchdog.Store(w)
	return w
}

// betweenSteps is for when the job's function has control.
func (w *watchdog) betweenSteps() {
	if w != nil {
		w.watch(stretch{limit: cmp.Or(w.job.Timeout, defaultTimeout)})
	}
}

// inStep returns the context for a step's function or look-up, which is about to be called.
func (w *watchdog) inStep(ctx context.Context, step *Step) (context.Context, context.CancelFunc) {
	if w == nil {
		return ctx, func() {}
	}
	limit := defaultTimeout
	if step.InTx {
		limit = defaultTxTimeout
	}
	s := stretch{step.Name, cmp.Or(step.Timeout, w.job.Timeout, limit)}
	w.watch(s)
	return context.WithTimeoutCause(ctx, s.limit, s)
}

func (w *watchdog) watch(s stretch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.stopped {
		w.stretch, w.at, w.overdue = s, time.Now().Add(s.limit), false
		w.attempt.store.alarms.Set(&w.alarm, w.at)
	}
}

// rest is for the library's own waits, such as for a connection, which are not held against the job.
func (w *watchdog) rest() {
	if w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.at = time.Time{}
	}
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	w.attempt.store.alarms.Cancel(&w.alarm)
	w.end(nil)
}

// Ring implements alarm.Ringer. It rings at the limit, and again after the grace.
func (w *watchdog) Ring() {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.stopped, w.at.IsZero(), time.Until(w.at) > 0:
	case w.overdue:
		w.stopped = true
		go w.attempt.giveUp(w.job, w.stretch)
	default:
		w.at, w.overdue = time.Now().Add(min(w.stretch.limit, longestGrace)), true
		w.attempt.store.alarms.Set(&w.alarm, w.at)
		if w.stretch.step == "" { // a step's context has its own deadline
			go w.end(w.stretch)
		}
	}
}

// giveUp leaves an attempt whose code does not return as if its server had paused. Its goroutine cannot be ended.
func (a *Attempt) giveUp(job *JobType, overdue stretch) {
	claimed := false
	a.tell(context.Background(), func() machine.Next {
		if a.machine.HasEnded() { // it has returned just now
			return machine.Next{}
		}
		a.log(slog.LevelError, "a job has not returned at its time limit, and its attempt is given up", "job", job.Work.Job, "step", overdue.step, "limit", overdue.limit)
		if a.stepTx != nil {
			a.stepTx = rolledBack{a.stepTx.Rollback()}
		}
		if a.givenUp, claimed = true, a.claim != nil; !claimed {
			return machine.Next{}
		}
		return a.machine.GiveUp(overdue)
	})
	if claimed {
		a.lease.Lose(fmt.Errorf("%w: %v", lease.ErrLost, overdue)) //nolint:errorlint // the lease did not time out
	}
	if a.assignment != nil {
		a.assignment.GivenUp()
	}
}
