package idempotency

import (
	"context"
	"errors"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/middleware"
)

var errInconclusive = errors.New("the recovery handler gave no Done answer, and did not call Reject or RunAgain")

// LookUp runs the recovery handler, for a retry that has taken over a record in doubt.
// What that handler writes is captured, and the record goes one of four ways:
//
//   - A Done answer is stored, and then sent.
//   - After Reject, any answer counts as the first attempt's rejection.
//   - After RunAgain and nothing else, the route's handler runs, as for a first request.
//   - Otherwise the record stays in doubt. The client gets outcome_unknown, and not the
//     recovery handler's own failure, whose 4xx would read as "not charged".
func (r *request) LookUp(ctx context.Context) (record.Ending, error) {
	if !r.Current() {
		return record.Ending{}, errInconclusive
	}
	r.run = record.RunOf(ctx)
	var silent bool
	bodyErr := r.PreserveBody(func() { r.ending, silent = r.Capture(ctx, r.settings.recovery) })
	answer, reject, runAgain := r.ending.Answer, r.Reject, r.RunAgain
	r.Reject, r.RunAgain, r.AllowRetry = false, false, false

	switch {
	case runAgain && silent && !reject && bodyErr == nil:
		return record.Ending{Effect: record.NotStarted}, nil
	case answer == nil || answer.Unseen:
	case reject:
		return record.Ending{Effect: record.Declined, Certain: true, Payload: r.payloadOf(answer)}, nil
	case r.ending.Verdict == middleware.Done:
		return record.Ending{Effect: record.Happened, Payload: r.payloadOf(answer)}, nil
	}
	return record.Ending{}, errInconclusive
}
