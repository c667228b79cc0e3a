package lock

import (
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/report"
)

var (
	// ErrHeld means that somebody else has the key. [HeldError] has the details.
	ErrHeld = errors.New("the lock is held")
	// ErrLost means that a holding ended before it was released, so another holder
	// may have overlapped with it.
	ErrLost = lease.ErrLost
)

// HeldError is the [ErrHeld] that says what is in the way.
type HeldError struct {
	Key string
	// CoolingDown tells a finished holder's cooldown from a holder at work.
	CoolingDown bool
	// Left is the time until the key expires, unless its holder renews it. It is
	// zero or less if the expiry is not known.
	Left time.Duration
}

// Error leaves out the key, which may be a user's text.
func (e *HeldError) Error() string {
	switch {
	case e.CoolingDown:
		return fmt.Sprintf("the lock is cooling down for another %v", e.Left)
	case e.Left > 0:
		return fmt.Sprintf("%v, with %v left of its lease", ErrHeld, e.Left)
	}
	return ErrHeld.Error()
}

// Unwrap returns [ErrHeld].
func (e *HeldError) Unwrap() error { return ErrHeld }

func outcomeOf(err error) string {
	if err == nil {
		return "acquired"
	}
	held, ok := errors.AsType[*HeldError](err)
	switch {
	case !ok:
		return report.FailureOutcome(err)
	case held.CoolingDown:
		return "cooling_down"
	}
	return "held"
}
