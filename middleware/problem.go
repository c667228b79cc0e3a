// Package middleware holds what the dedup and idempotency guards share with their users: refusals, verdicts on
// answers, and a request's outcome.
//
// # Other middleware
//
// A replay skips all middleware inside the guard. So CORS and request ids that are set inside it are replayed from
// the first answer, and refusals lack them. A gin.Recovery inside the guard has its 500 replayed; outside, a retry of
// a panic gets outcome_unknown. With gzip inside, the stored bytes are compressed, and a client that takes no gzip
// gets them plain.
//
// The two guards combine in either order, but put dedup first, so that a request which waits for a lock holds no
// transaction. The inner one's refusal is never stored, and a lost lock cancels the handler. With InTx, the lock is
// held through the commit.
//
// Each guard puts c.Request back when it returns, so outer middleware does not see context values that were added
// inside. A call of gin.Engine.HandleContext inside a guard resets the Gin context, and leaves the record in doubt.
// With InTx or InSteps the attempt fails instead, and the client gets 503.
//
// # Answers that outer middleware writes
//
// If the handler writes no body, the guard holds the key until the answer leaves, for up to 10 seconds. No answer is
// kept if outer middleware adds a body or changes the status, or if the handler only called c.Error. Such an answer is logged,
// and retries get 500 response_not_kept. If outer middleware answers with a failure, the record is in doubt, and no
// cooldown starts.
//
// With InTx, the transaction of a success without a body stays open for that time, because outer middleware may yet
// turn it into a failure. So if that middleware writes to the same rows after c.Next, give the answer a body or the
// status 204. Otherwise the work rolls back, the client gets 503, and the log says why.
//
// # Timeouts
//
// If a handler returns after its deadline with neither a status nor a body, its record is in doubt. A client that
// stops reading a stream, or an answer over WithMaxResponse, is cut off after three leases.
//
// Middleware must not return while the handler still runs, because Gin then gives the handler's context to another
// request. A guard notices two cases of this. A request that arrives on a context which an unfinished guard still has
// gets 503 and a log line. An attempt whose context has gone to another request is left in doubt, or with InTx rolled
// back.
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

// Problem is a guard's refusal, in the form of RFC 9457. It does not prove that nothing happened: a refusal
// can also take the place of the answer of a handler that has run, as when its transaction could not be committed.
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
