package runner

import (
	"errors"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// OutcomeOf names a call's end for its event.
func OutcomeOf(err error, success string) string {
	switch {
	case err == nil:
		return success
	case errors.Is(err, record.ErrOutcomeUnknown):
		return "outcome_unknown"
	case errors.Is(err, record.ErrInProgress):
		return "in_progress"
	case errors.Is(err, record.ErrMismatch):
		return "key_reused"
	}
	return report.FailureOutcome(err)
}

// JobOutcome names the end of an attempt at a job, or of a call that made none, for its event.
func JobOutcome(err error, ran bool) string {
	switch {
	case errors.Is(err, record.ErrAborted):
		return "aborted"
	case !ran:
		return OutcomeOf(err, "replayed")
	case record.IsAwaiting(err):
		return "waiting"
	case err != nil:
		return "failed"
	}
	return "ran"
}
