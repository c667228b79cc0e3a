package once

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

const (
	defaultWorkers = 64
	maxJobName     = 100
)

// jobOptions are those that only Define takes.
type jobOptions struct {
	workers     *int
	recurrence  *record.Recurrence
	recurrences int // how many options have set it
}

// WithWorkers is an option of [Define]: how many of its jobs [Work] runs at a time in one process. The default is 64.
// On SQL, the workers' [InTx] steps share half of the pool's transactions, so that a backlog leaves room for
// requests.
func WithWorkers(n int) Option { return Option{func(o *options) { o.job.workers = &n }} }

// WithTimeout is an option of [Define], or of a job's step or undo. By default a step has 15 minutes, and so has its
// look-up; an [InTx] step has one minute; and the job's code between two steps has 15 minutes. On Define it sets all
// three, and a step's own wins.
//
// At the limit the context ends. If the code has not returned after as long again, or 30 seconds if that is less, the
// attempt is given up as if its server had died: its transaction rolls back, its worker is free, and the job is tried again.
// [Job.Do] and [Job.Run] call the code themselves, and so return only when it has.
func WithTimeout(d time.Duration) Option { return Option{func(o *options) { o.timeout = &d }} }

// WithDelay is an option of [Job.Start]: the job begins no sooner than d after the call. Neither [Wake] nor [Job.Do]
// ends the delay. With [Latest] or [Debounce] it counts from the first start that no run has taken.
func WithDelay(d time.Duration) Option { return Option{func(o *options) { o.delay = &d }} }

// Unique is an option of [Define]. A [Job.Start] is dropped, whatever its input, while its key's job waits or runs, and
// for the cooldown after that has ended or aborted. A later one begins a new run. The cooldown may be 0.
//
// Like [Latest] and [Debounce], it is not for payments: a Start that is repeated can cause a second run, with provider
// keys of its own. Such a job has no [Job.Do] or [Job.Run], and its endings are kept for 24 hours by default, and at
// least for the cooldown. A job that gains or loses one of these options needs a new name.
func Unique(cooldown time.Duration) Option {
	return recurring(record.Recurrence{Unique: true, Cooldown: cooldown})
}

// Latest is an option of [Define]: after every [Job.Start], a run begins with its input or a later one. Runs of one key
// do not overlap, unless one goes on after its context has ended at a lapse of its lease or at a time limit.
//
// A Start replaces the input of a run that has had no effect and has no attempt at it, though not its back-off. Any
// other run is followed by one more. Of two calls that overlap either may count as the later, so put an id in the
// input, and read the state in the run. See [Unique] for what such jobs have in common.
func Latest() Option { return Debounce(0, 0) }

// Debounce is [Latest] with a run that waits until there has been no [Job.Start] for quiet, but no longer than longest
// after the first that no run has taken.
func Debounce(quiet, longest time.Duration) Option {
	return recurring(record.Recurrence{Quiet: quiet, Longest: longest})
}

func recurring(recurrence record.Recurrence) Option {
	return Option{func(o *options) { o.job.recurrence, o.job.recurrences = &recurrence, o.job.recurrences+1 }}
}

// declareJob returns all of a job that its name and its options say.
func declareJob(name string, opts []Option) (job runner.JobType, err error) {
	var first options
	first.set(opts)
	o := defaults
	o.Job, o.Label, o.InSteps, o.Retention = name, name, true, record.JobRetention
	if first.job.recurrence != nil {
		o.Retention = record.RecurringRetention
	}
	o.set(opts)
	workers := *cmp.Or(o.job.workers, new(defaultWorkers))
	switch {
	case name == "" || len(name) > maxJobName:
		return job, fmt.Errorf("the name has %d bytes, want 1 to %d", len(name), maxJobName)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return r == ':' || unicode.IsControl(r) }):
		return job, errors.New("the name has a colon or a control character, or is not UTF-8")
	case workers < 1:
		return job, fmt.Errorf("WithWorkers: %d is not positive", workers)
	case o.Fingerprint != "":
		return job, errors.New("WithFingerprint is an option of Do and Start")
	}
	job = runner.JobType{Work: o.Work, Recurrence: o.job.recurrence, Slots: make(chan struct{}, workers)}
	job.Timeout, err = o.checkedTimeout()
	return job, cmp.Or(err, o.CheckTerms(), o.refuseThoseOfSteps(), o.refuseDelay(), o.job.checkRecurrence())
}

func (o jobOptions) checkRecurrence() error {
	switch r := o.recurrence; {
	case r == nil:
		return nil
	case o.recurrences > 1:
		return errors.New("it may have only one of Unique, Latest and Debounce")
	case r.Unique:
		return checkSpan("Unique: the cooldown", r.Cooldown)
	case r.Longest < r.Quiet && r.Longest >= 0:
		return fmt.Errorf("Debounce: the longest wait, %v, is shorter than the quiet time, %v", r.Longest, r.Quiet)
	default:
		return cmp.Or(checkSpan("Debounce: the quiet time", r.Quiet), checkSpan("Debounce: the longest wait", r.Longest))
	}
}

func checkSpan(subject string, d time.Duration) error {
	switch {
	case d < 0:
		return fmt.Errorf("%s %v is negative", subject, d)
	case d > record.MaxRetention:
		return fmt.Errorf("%s %v is over 100 years", subject, d)
	}
	return nil
}

// checkedTimeout returns zero without WithTimeout.
func (o *options) checkedTimeout() (time.Duration, error) {
	switch {
	case o.timeout == nil:
		return 0, nil
	case *o.timeout <= 0:
		return 0, fmt.Errorf("WithTimeout: %v is not positive", *o.timeout)
	}
	return *o.timeout, checkSpan("WithTimeout:", *o.timeout)
}

func (o *options) checkedDelay() (time.Duration, error) {
	if o.delay == nil {
		return 0, nil
	}
	return *o.delay, checkSpan("WithDelay:", *o.delay)
}

func (o *options) refuseDelay() error {
	if o.delay != nil {
		return errors.New("WithDelay is an option of a job's Start")
	}
	return nil
}

func (o *options) refuseThoseOfDefine() error {
	switch {
	case o.job.workers != nil:
		return errors.New("WithWorkers is an option of Define")
	case o.job.recurrence != nil:
		return errors.New("Unique, Latest and Debounce are options of Define")
	case o.timeout != nil:
		return errors.New("WithTimeout is an option of Define, or of a job's step or undo")
	}
	return nil
}

// refuseThoseOfSteps is for a job, and its calls.
func (o *options) refuseThoseOfSteps() error {
	if o.InTx || o.Isolation != 0 || o.Reruns || o.step != (stepOptions{}) {
		return errors.New("InTx, WithIsolation, RerunOnFailure, Undo and their like are options of a job's steps")
	}
	if o.DoubtRetention != record.DefaultDoubtRetention {
		return errors.New("WithDoubtRetention: a job never expires before it has ended")
	}
	return nil
}
