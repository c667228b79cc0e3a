package record

import (
	"errors"
	"fmt"
	"reflect"
	"time"
)

// mark is the application's word on the call that returned an error.
type mark struct {
	error
	effect     Verdict
	retryAfter *time.Duration // may be nil
}

func (m *mark) Unwrap() error { return m.error }

// Mark returns err with the word that its call had that effect. It is nil for nil.
func Mark(effect Verdict, err error) error {
	if err == nil {
		return nil
	}
	return &mark{error: Usable(err), effect: effect}
}

// MarkRetryAfter is Mark for a call that had no effect, and is to be made again after wait. A time that has passed means now.
func MarkRetryAfter(wait time.Duration, err error) error {
	return &mark{Usable(err), VerdictNotStarted, new(min(max(wait, 0), MaxRetention))}
}

// VerdictOf returns what the outermost mark of err says, or VerdictInDoubt. It does not look into joined errors: one
// harmless failure says nothing of the others.
func VerdictOf(err error) Verdict { return markOf(err).effect }

// RetryAfterOf returns the wait that the outermost mark of err asks for, or nil.
func RetryAfterOf(err error) *time.Duration { return markOf(err).retryAfter }

func markOf(err error) mark {
	for ; err != nil; err = errors.Unwrap(err) {
		if m, ok := err.(*mark); ok { //nolint:errorlint // errors.As would enter joined errors
			return *m
		}
	}
	return mark{effect: VerdictInDoubt}
}

// Unmark is for an error that leaves its call. Outer work that passes the error on has said nothing of its own effect.
func Unmark(err error) error {
	if VerdictOf(err) == VerdictInDoubt {
		return err
	}
	return Mark(VerdictInDoubt, err)
}

// Usable returns the application's error, unless that is a nil pointer, whose methods would panic.
func Usable(err error) error {
	if v := reflect.ValueOf(err); v.Kind() == reflect.Pointer && v.IsNil() {
		return fmt.Errorf("the error is a nil %T; to succeed, return a plain nil", err)
	}
	return err
}

// AbortMark is the job's word that it is to be undone.
type AbortMark struct{ Cause error }

func (m *AbortMark) Error() string { return m.Cause.Error() }

func (m *AbortMark) Unwrap() error { return m.Cause }

// unmarked is a job's error as its caller gets it. It matches its cause, but has no Unwrap, which takes the marks of
// Abort and Retryable off: one job's abort is not another's.
type unmarked struct{ cause error }

func (e unmarked) Error() string { return e.cause.Error() }

func (e unmarked) Is(target error) bool { return errors.Is(e.cause, target) }

func (e unmarked) As(target any) bool {
	_, isMark := target.(**AbortMark)
	return !isMark && errors.As(e.cause, target)
}

// notEnded is the error of a job that is stored and goes on. It matches its cause, unless that would say
// that the job was aborted. Otherwise it is as unmarked.
type notEnded unmarked

func (e notEnded) Error() string {
	if errors.Is(e.cause, ErrInProgress) {
		return e.cause.Error()
	}
	return fmt.Sprintf("%v: %v", ErrInProgress, e.cause)
}

func (e notEnded) Is(target error) bool {
	return target == ErrInProgress || target != ErrAborted && errors.Is(e.cause, target)
}

func (e notEnded) As(target any) bool { return unmarked(e).As(target) }

// NotEnded returns the error of a job that is stored and goes on.
func NotEnded(cause error) error { return notEnded{cause} }

// awaiting is the notEnded of a job that has not failed.
type awaiting struct{ notEnded }

// StillAwaiting returns the error of a job that has returned RetryAfter.
func StillAwaiting(cause error) error { return awaiting{notEnded{cause}} }

// IsAwaiting reports whether err itself is from StillAwaiting.
func IsAwaiting(err error) bool {
	_, is := err.(awaiting) //nolint:errorlint // a cause may be another job's
	return is
}
