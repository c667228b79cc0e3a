package guard

import (
	"errors"
	"log/slog"
	"math"
	"net/http"
	"strconv"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/http/refusal"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/middleware"
)

// Refuse answers with a problem, in place of an answer that was withheld, and ends the chain.
func (r *Request) Refuse(problem *middleware.Problem) {
	if r.AwaitsOuter() { // first, or it would take this refusal for a sign that its handler had not run
		r.Shared.outer.decide(&Answer{Status: problem.Status, truncated: true})
	}
	r.noteRefusal(problem)
	r.discardWithheld()
	if !r.HasContext() {
		return
	}
	r.c.Abort()
	if r.guard.NeverSucceed {
		r.Shared.refusedStatus = problem.Status
		r.c.Writer = r.Shared.withoutSuccess(r.c.Writer) // it stays, since outer middleware may be the one to write
	}
	r.guard.write(r.c, problem)
}

func (r *Request) noteRefusal(problem *middleware.Problem) {
	r.Shared.outcome = middleware.Outcome{Action: middleware.Refused, Code: problem.Code, ID: r.ID}
}

// render returns a refusal as Refuse would send it.
func (r *Request) render(problem *middleware.Problem) *Answer {
	c, w := r.offlineCopy(r.Source.HTTP.Context())
	if r.guard.NeverSucceed {
		c.Writer = &failingWriter{w, problem.Status}
	}
	r.guard.write(c, problem)
	return w.finish()
}

func (g *Guard) write(c *gin.Context, problem *middleware.Problem) {
	if problem.RetryAfter > 0 {
		c.Header("Retry-After", strconv.Itoa(int(math.Ceil(problem.RetryAfter.Seconds()))))
	}
	if g.onError == nil {
		c.Header("Content-Type", "application/problem+json")
		c.JSON(problem.Status, problem)
		return
	}
	// An error handler that stays silent must not leave a 200.
	c.Status(problem.Status)
	g.onError(c, problem)
}

// Misconfigured logs a mistake of the application's, and returns its refusal.
func (r *Request) Misconfigured(err error) *middleware.Problem {
	r.guard.Reporter.Log(report.Rarely, slog.LevelError, "a guard is misconfigured", "label", r.Label, "error", err)
	return refusal.Misconfigured()
}

// RefuseKey answers a request whose key could not be read.
func (r *Request) RefuseKey(err error) {
	problem, ok := errors.AsType[*middleware.Problem](err)
	if failure, failed := errors.AsType[keys.FuncError](err); failed {
		r.guard.Reporter.Log(report.Rarely, slog.LevelError, "a key's function failed", "label", r.Label, "error", failure.Cause)
		problem = refusal.Unavailable()
	} else if !ok {
		problem = r.Misconfigured(err)
	}
	r.Refuse(problem)
}

// RefuseUnclaimed answers a request whose claim ended in an outage, or with its context.
func (r *Request) RefuseUnclaimed(err error, waited bool) {
	if waited && !errors.Is(err, outage.ErrUnavailable) {
		r.Refuse(refusal.InProgress(r.ID))
		return
	}
	r.Refuse(refusal.Unavailable())
}

// withoutSuccess returns w, or after a refusal with NeverSucceed a writer that cannot answer 2xx.
func (s *Shared) withoutSuccess(w gin.ResponseWriter) gin.ResponseWriter {
	if s.refusedStatus == 0 {
		return w
	}
	return &failingWriter{w, s.refusedStatus}
}

// failingWriter turns a 2xx into a refusal's status.
type failingWriter struct {
	gin.ResponseWriter
	status int
}

func (w *failingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *failingWriter) WriteHeader(code int) {
	if code/100 == 2 {
		code = w.status
	}
	w.ResponseWriter.WriteHeader(code)
}
