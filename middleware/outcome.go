package middleware

import "github.com/gin-gonic/gin"

// OutcomeKey is where a request's *[Outcome] is among its Gin keys, for log
// formatters that get the keys but no context.
const OutcomeKey = "ginonce.outcome"

// Action is what a guard did with a request.
type Action string

// The actions of guards.
const (
	Ran       Action = "ran"       // the handler ran under the guard
	Replayed  Action = "replayed"  // the first answer was sent again
	Recovered Action = "recovered" // the recovery handler answered
	Refused   Action = "refused"   // the guard answered with a Problem
	Skipped   Action = "skipped"   // the guard did not apply
	Unguarded Action = "unguarded" // Redis was away, and FailOpen let the handler run
)

// Outcome is what the guards did with a request. Where two guards act, it is the
// inner one's.
type Outcome struct {
	Action Action
	// Code says why, if the request was refused.
	Code Code
	// ID names the request's lock or record, if it got as far as having one.
	ID string
}

// String returns a refusal's code, or else the action.
func (o Outcome) String() string {
	if o.Action == Refused {
		return string(o.Code)
	}
	return string(o.Action)
}

// OutcomeOf returns a request's outcome, for middleware that logs after c.Next.
// It is the zero Outcome if no guard saw the request.
func OutcomeOf(c *gin.Context) Outcome {
	value, _ := c.Get(OutcomeKey)
	if outcome, ok := value.(*Outcome); ok {
		return *outcome
	}
	return Outcome{}
}
