// Package machine decides all that one attempt does: which steps run, what is stored, and how the attempt ends.
//
// An [Attempt] is a pure state machine. It has no I/O, locks, contexts or clock. Package runner tells it what has
// happened, by calling one of its events, and the machine answers with what to do [Next]. If that is a [Write], the
// runner carries it out and calls [Attempt.Written] before any other event.
//
// Work in steps runs from the top in every attempt. A finished step gives its stored result. Any other step has its
// start stored, runs, and has its outcome stored. Each write needs the claim, so an owner that was taken over stops.
// The application may ignore a step's error, so a failure that may hide an effect stops the run: no further step
// starts, and the work cannot end as done.
//
// The files follow an attempt:
//
//	machine.go  the phases, and the start of the work
//	enter.go    Enter: whether a step replays, is refused or may run
//	deploy.go   the rules for code that has changed under half-done work
//	start.go    Start and Started: what is stored before a step runs
//	leave.go    Leave: what a step's outcome means, and where a step's doubt ends
//	tx.go       the same for a step in a transaction
//	job.go      Adopt, RunJob and Returned: the decision to abort
//	undo.go     Undone: the undos, last first
//	end.go      End, the one function that ends an attempt, and where the doubt of work without steps ends
//	endjob.go   End's rules for a record that has a job
//	retry.go    whether a job that is left open has failed or waits, and for how long
//
// A comment that starts with "Rule:" marks an if or a case that the exhaustive search cannot do without. The
// tests take out each in turn, and require the search to fail.
package machine

import (
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// Phase is how far an attempt has come. It only moves forward.
type Phase uint8

// The phases. Work without a job goes from Working to Ended, perhaps by StartingOver.
const (
	Claimed      Phase = iota // the work has not begun, and its look-up may run
	Working                   // the work's own function or handler runs
	StartingOver              // the work has undone its steps by itself, and they are to be forgotten
	Forward                   // a job's function runs
	Collecting                // an aborted job's function runs, only to hand in its undos
	Undoing                   // the undos run, as steps
	Answering                 // the job is over for this attempt, and a handler may make its answer
	Ended
)

var (
	// ErrNotInSteps refuses a step outside work in steps.
	ErrNotInSteps = errors.New("it is outside work that has the option InSteps")
	// ErrEnded refuses any event that comes after End.
	ErrEnded = errors.New("its work has ended")

	errOutOfOrder = errors.New("the event does not go with the attempt's phase")
)

// Attempt is one owner's try at a piece of work.
type Attempt struct {
	work     *record.Work
	previous *record.Record // what the attempt took over; may be nil
	running  *record.Record // what it claimed with, and the job as that now stands
	phase    Phase

	steps          steps
	call           *call // the step under way; may be nil
	stop           stop
	pendingFailure *record.Step // the step before, as it is to be stored if the run goes on past its failure
	job            jobRun
	changed        bool // the attempt has started a step, or asked for a write

	written func(error) Next // what follows the write that is under way
	reports []Report
	final   Final
}

// stop is why no further step starts. Its zero value lets the run go on.
type stop struct {
	err   error
	cause stopCause
}

type stopCause uint8

const (
	byOther     stopCause = iota // a refusal, the store, a shutdown, or doubt from an earlier attempt
	byStep                       // the error of a step's own function, or a context that the work's own code has ended
	byStartOver                  // a StartOver that would have forgotten an unmet step
)

// New returns an attempt at work that has claimed running in place of previous, or will before its first write.
func New(work *record.Work, previous, running *record.Record) Attempt {
	return Attempt{work: work, previous: previous, running: running}
}

// Phase returns the attempt's phase.
func (a *Attempt) Phase() Phase { return a.phase }

// Recovering reports whether the attempt takes over doubt that steps do not account for.
func (a *Attempt) Recovering() bool {
	return a.previous != nil && a.previous.Unfinished() && !a.work.Resumes(a.previous)
}

// resuming reports whether the attempt takes over the steps of unfinished work.
func (a *Attempt) resuming() bool {
	return a.previous != nil && a.previous.Unfinished() && a.work.Resumes(a.previous)
}

// MayBegin returns why the work must not run now, or else the time at which its context is to end, if there is one.
func (a *Attempt) MayBegin(now time.Time) (deadline time.Time, err error) {
	if !a.Recovering() {
		return time.Time{}, nil
	}
	return a.work.RerunDeadline(a.previous.Started, now)
}

// Begin is the event that the work's function is about to be called.
func (a *Attempt) Begin() Next {
	if a.phase != Claimed {
		return a.outOfOrder()
	}
	if a.phase = Working; a.work.InSteps {
		a.running, a.steps = new(*a.running), newSteps(a.running.Steps)
	}
	return Next{}
}

// StartOver is the work's word that it has undone its steps by itself. End then forgets them.
func (a *Attempt) StartOver() Next {
	switch {
	case a.phase == Claimed, !a.work.InSteps:
		return refuse(ErrNotInSteps)
	case a.phase == Ended, a.call != nil:
		return refuse(errors.New("it is inside a step, or after its work"))
	case a.running.Job != nil:
		return refuse(errors.New("a job is undone with once.Abort"))
	case a.doubt() != nil:
		return refuse(a.doubt())
	case a.stop.err != nil:
		return refuse(a.stop.err)
	}
	if err := a.checkAllMet(); err != nil {
		a.halt(err, byStartOver)
		return refuse(err)
	}
	a.phase = StartingOver
	return Next{}
}

// halt stops the run, unless that has stopped before.
func (a *Attempt) halt(err error, cause stopCause) {
	if a.stop.err == nil {
		a.stop = stop{err, cause}
	}
}

// doubt returns an error that names a step in doubt, if there is one.
func (a *Attempt) doubt() error {
	if step, found := a.steps.find(record.Step.Blocks); found {
		return fmt.Errorf("%w: the step %q is in doubt", record.ErrOutcomeUnknown, step.Name)
	}
	return nil
}

func (a *Attempt) outOfOrder() Next {
	if a.phase == Ended {
		return refuse(ErrEnded)
	}
	return refuse(errOutOfOrder)
}
