package once

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
)

var (
	// ErrInProgress means that the work is running elsewhere, or that a [Job] has not ended. Ask again later.
	ErrInProgress = record.ErrInProgress
	// ErrOutcomeUnknown means that the work failed, panicked or lost its process,
	// and may have had its effect. The error has the first failure's text.
	ErrOutcomeUnknown = record.ErrOutcomeUnknown
	// ErrMismatch means that the key was used with another [WithFingerprint], or with other input to a [Job].
	ErrMismatch = record.ErrMismatch
	// ErrUnavailable means that the store could not serve the call. It is redis.ErrUnavailable too.
	// It is safe to call again. Work in steps may have run some of them, and then resumes.
	ErrUnavailable = outage.ErrUnavailable
	// ErrNotFound means that [Job.Result], [Wake] or an operator's call found no record.
	ErrNotFound = record.ErrNotFound
	// ErrSettled means that an operator tried to settle or cancel work that has a result.
	ErrSettled = record.ErrSettled
	// ErrChanged means that an operator's call from [Watch] or the console found the record changed since it was read.
	ErrChanged = record.ErrChanged
	// ErrResultUnreadable means that the work is done, but its result cannot be given. It was
	// not kept, a value would change or not fit, or a field was renamed. Adding or removing
	// a field is fine, but both look like a rename. The work does not run again.
	ErrResultUnreadable = record.ErrResultUnreadable
)

// Reject marks err as the provider's final no to the operation itself, as with a declined card. A step, an undo, a
// look-up or the function of [Do] may return it. It ends doubt, and the next run gets a new [ProviderKey].
// Reject(nil) is nil.
//
// Outside a job, a retry runs the rejected work or step again. In a [Job] the step never runs again, unless it is
// [Independent]. A job that returns the step's error aborts if no step has had an effect. Otherwise it is reported,
// since it must choose between going on and [Abort]. A rejected undo waits for an operator.
func Reject(err error) error { return record.Mark(record.VerdictRejected, err) }

// Retryable marks err to say that the provider never got this call, or turned it away, as with a 429 or a 401. The
// work or step is then as it was before the call, and keeps its [ProviderKey]. If it was in doubt it stays so, and
// the caller's error matches [ErrOutcomeUnknown] as well as err. Retryable(nil) is nil.
//
// This mark and that of [Reject] speak only for the function that made them. Outer work that passes such an error on
// is in doubt, and so is a function that joins it with others.
func Retryable(err error) error { return record.Mark(record.VerdictNotStarted, err) }

// RetryAfter is [Retryable] for something that is not decided yet, or a provider that says when to try again. err may
// be nil, and a negative d counts as zero.
//
// A [Job] that returns it, or the error of the step that just did, is due again after d or at a [Wake]. That is no
// failure: it holds no worker and logs nothing. [Watch] reports seven days of it with no step finished. While a step
// is in doubt it is a failure, and the job waits for d or its back-off, whichever is longer.
func RetryAfter(d time.Duration, err error) error {
	if err == nil {
		err = errTryLater
	}
	return record.MarkRetryAfter(d, err)
}

// errTryLater does not name the wait, so that a history can count its repeats.
var errTryLater = errors.New("asked to try again later")

// notRun has the errors with which a call tells its caller that the function did not run, or had run before.
var notRun = []error{ErrUnavailable, ErrInProgress, ErrMismatch, ErrResultUnreadable}

// ownFailure returns the error of a function that has run, as the caller of [Do] gets it.
func ownFailure(work *record.Work, ending record.Ending) error {
	inDoubt := ending.Verdict == record.VerdictInDoubt && !work.InTx && !work.InSteps
	if inDoubt && slices.ContainsFunc(notRun, func(target error) bool { return errors.Is(ending.Err, target) }) {
		return nestedFailure{ending.Err}
	}
	return record.Unmark(ending.Err)
}

// nestedFailure is one of notRun that a function got from a nested call, and has passed on. The function itself has run.
type nestedFailure struct{ cause error }

func (e nestedFailure) Error() string      { return fmt.Sprintf("%v: %v", ErrOutcomeUnknown, e.cause) }
func (e nestedFailure) As(target any) bool { return errors.As(e.cause, target) }

func (e nestedFailure) Is(target error) bool {
	return target == ErrOutcomeUnknown || !slices.Contains(notRun, target) && errors.Is(e.cause, target)
}
