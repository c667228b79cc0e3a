package guard

import (
	"errors"
	"log/slog"
	"math"
	"strconv"

	"github.com/ginonce/ginonce/internal/engine"
	"github.com/ginonce/ginonce/internal/refusal"
	"github.com/ginonce/ginonce/middleware"
)

// Refuse answers with a problem, and ends the chain.
func (v *Visit) Refuse(problem *middleware.Problem) {
	v.outcome = middleware.Outcome{Action: middleware.Refused, Code: problem.Code, ID: v.ID}
	if !v.Current() {
		return
	}
	c := v.C
	c.Abort()
	if problem.RetryAfter > 0 {
		c.Header("Retry-After", strconv.Itoa(int(math.Ceil(problem.RetryAfter.Seconds()))))
	}
	if v.guard.NeverSucceed {
		v.leaveWriter(&failingWriter{status: problem.Status}) // outer middleware may be the one to write
	}
	if v.guard.onError == nil {
		c.Header("Content-Type", "application/problem+json")
		c.JSON(problem.Status, problem)
		return
	}
	// An error handler that stays silent must not leave a 200.
	c.Status(problem.Status)
	v.guard.onError(c, problem)
}

// RefuseKey answers a request whose key could not be read.
func (v *Visit) RefuseKey(err error) {
	problem, ok := errors.AsType[*middleware.Problem](err)
	if !ok {
		v.guard.Store.Log(engine.Rarely, slog.LevelError, "a guard is misconfigured", "label", v.Label, "error", err)
		problem = refusal.Misconfigured()
	}
	v.Refuse(problem)
}

// RefuseUnclaimed answers a request whose claim ended in an outage, or with its context.
func (v *Visit) RefuseUnclaimed(err error, waited bool) {
	if waited && !errors.Is(err, engine.ErrUnavailable) {
		v.Refuse(refusal.InProgress(v.ID))
		return
	}
	v.Refuse(refusal.Unavailable())
}

// failingWriter turns a 2xx into a refusal's status.
type failingWriter struct {
	layer
	status int
}

func (w *failingWriter) WriteHeader(code int) {
	if code/100 == 2 {
		code = w.status
	}
	w.ResponseWriter.WriteHeader(code)
}
