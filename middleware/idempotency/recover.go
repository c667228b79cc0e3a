package idempotency

import (
	"context"
	"errors"

	"github.com/ginonce/ginonce/middleware"
)

var errInconclusive = errors.New("the recovery handler gave no Done answer and did not call RunAgain")

// LookUp runs the recovery handler, for a retry that has taken over a record in doubt.
// What that handler writes is captured, and the record goes one of three ways:
//
//   - A Done answer is stored, and then sent.
//   - After RunAgain and nothing else, the route's handler runs, as for a first request.
//   - Otherwise the record stays in doubt. The client gets outcome_unknown, and not the
//     recovery handler's own failure, whose 4xx would read as "not charged".
func (r *request) LookUp(ctx context.Context) (payload string, found bool, err error) {
	if !r.Current() {
		return "", false, errInconclusive
	}
	var silent bool
	bodyErr := r.PreserveBody(func() { r.ending, silent = r.Capture(ctx, r.settings.recovery) })
	runAgain := r.RunAgain && silent && bodyErr == nil
	r.RunAgain, r.AllowRetry = false, false

	switch {
	case runAgain:
		return "", false, nil
	case r.ending.Verdict != middleware.Done:
		return "", false, errInconclusive
	}
	stored := *r.ending.Answer
	stored.Truncated = len(stored.Body) > r.settings.maxResponse
	return r.payloadOf(&stored), true, nil
}
