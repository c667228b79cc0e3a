package record

import "time"

// Ending is the application's word on how its work, or a step, has ended.
type Ending struct {
	Verdict Verdict
	Result  string
	Failure string // why, unless it is done
	// Certain means that a rejection is the provider's own, and so holds for an earlier call in doubt too.
	Certain bool
	// Err is what the caller is to get: the failure, or why the result cannot be read.
	Err error
	// RetryAfter, unless nil, is when the provider wants to be asked again.
	RetryAfter *time.Duration
}

// EndsDoubt reports whether the ending is evidence of how an earlier attempt ended.
func (e Ending) EndsDoubt() bool {
	return e.Verdict == VerdictDone || e.Verdict == VerdictRejected && e.Certain
}

// Verdict is what is known of an attempt's effect.
type Verdict int

// The first four are in the order of middleware.Verdict.
const (
	VerdictInDoubt    Verdict = iota // it may or may not have happened
	VerdictDone                      // it did
	VerdictRejected                  // it did not, and the same work would fail again
	VerdictNotStarted                // it did not, and the work may run again
	NoVerdict                        // nothing ran, and nothing was learnt of an earlier attempt
)
