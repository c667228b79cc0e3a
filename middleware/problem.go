// Package middleware holds what the dedup and idempotency guards share with their
// users: refusals, verdicts on answers, and a request's outcome.
package middleware

import "time"

// Code says why a request was refused. Codes are stable, so clients may rely on them.
type Code string

// The codes of refusals, with their HTTP statuses.
const (
	KeyMissing       Code = "key_missing"       // 400
	KeyInvalid       Code = "key_invalid"       // 400
	InProgress       Code = "in_progress"       // 409
	CoolingDown      Code = "cooling_down"      // 409
	BodyTooLarge     Code = "body_too_large"    // 413
	KeyReused        Code = "key_reused"        // 422
	OutcomeUnknown   Code = "outcome_unknown"   // 500: the first attempt may have had its effect
	ResponseNotKept  Code = "response_not_kept" // 500: the first attempt ended, but cannot be replayed
	Misconfigured    Code = "misconfigured"     // 500: the application's mistake, which the log names
	StoreUnavailable Code = "store_unavailable" // 503
)

// Problem is a guard's refusal, in the form of RFC 9457. The handler did not run
// for this request.
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Code   Code   `json:"code"`
	// ID names the lock or record in the way, for the operator's calls.
	ID string `json:"id,omitempty"`
	// RetryAfter, unless zero, is also sent as the Retry-After header.
	RetryAfter time.Duration `json:"-"`
}

// Error lets an error handler pass the problem to gin.Context.Error.
func (p *Problem) Error() string { return string(p.Code) + ": " + p.Detail }
