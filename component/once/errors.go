package once

import (
	"errors"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
)

var (
	// ErrInProgress means that the job is running elsewhere. Try again later.
	ErrInProgress = record.ErrInProgress
	// ErrOutcomeUnknown means that the job failed, panicked or lost its process,
	// and may have had its effect. The error has the first failure's text.
	ErrOutcomeUnknown = record.ErrOutcomeUnknown
	// ErrMismatch means that the key was used with another [WithFingerprint].
	ErrMismatch = record.ErrMismatch
	// ErrUnavailable means that the store could not serve the call. It is redis.ErrUnavailable too.
	// It is safe to call again. Work in steps may have run some of them, and then resumes.
	ErrUnavailable = outage.ErrUnavailable
	// ErrNotFound means that an operator's call found no record.
	ErrNotFound = record.ErrNotFound
	// ErrSettled means that an operator tried to settle a record that has a result.
	ErrSettled = record.ErrSettled
	// ErrChanged means that an operator's call from [Watch] or the console found the record changed since it was read.
	ErrChanged = record.ErrChanged
	// ErrResultUnreadable means that the job is done, but its result cannot be given. It was
	// not kept, a value would change or not fit, or a field was renamed. Adding or removing
	// a field is fine, but both look like a rename. The job does not run again.
	ErrResultUnreadable = record.ErrResultUnreadable
)

// Retryable marks err to say that nothing happened, so that the work or step may run again. It is the only kind of
// error that frees the key. Retryable(nil) is nil.
func Retryable(err error) error {
	if err == nil {
		return nil
	}
	return &marked{error: err, retryable: true}
}

type marked struct {
	error
	retryable bool
}

func (m *marked) Unwrap() error { return m.error }

// isRetryable does not look into joined errors: one harmless failure says nothing of the others.
func isRetryable(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if m, ok := err.(*marked); ok { //nolint:errorlint // errors.As would enter joined errors
			return m.retryable
		}
	}
	return false
}

// unmark takes the mark off, so that a job which calls Do and returns its error
// does not free its own key by accident.
func unmark(err error) error {
	if isRetryable(err) {
		return &marked{error: err}
	}
	return err
}
