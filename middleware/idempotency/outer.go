package idempotency

import (
	"log/slog"
	"time"

	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/middleware"
)

// txPatience is how long a transaction stays open for outer middleware, which may itself be waiting for its rows.
const txPatience = time.Second

// finishAfterOuter is for an answer without a body, which outer middleware may yet complete or overrule.
func (r *request) finishAfterOuter(attempt *record.Attempt) {
	committed := make(chan error, 1)
	stillOpen := func() bool { return true }
	if r.work.InTx && r.ending.Verdict == middleware.Done {
		ending := r.recordEnding()
		stillOpen = time.AfterFunc(txPatience, func() {
			r.settings.Log(report.Rarely, slog.LevelWarn, "outer middleware held up a commit", "label", r.Label, "cure", "write a body, or answer 204")
			committed <- attempt.Finish(ending)
		}).Stop
	}
	r.SendWithheld(r.ending)
	r.AwaitOuter(r.ending, func(final guard.Ending) *middleware.Problem {
		if !stillOpen() { // the handler's answer has counted as whole, like one with a body
			return r.objection(attempt, <-committed)
		}
		r.ending = final
		return r.objection(attempt, attempt.Finish(r.recordEnding()))
	})
}
