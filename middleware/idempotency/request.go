package idempotency

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/http/refusal"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/middleware"
)

// request is one request in the guard.
type request struct {
	settings *settings
	http     guard.Request
	work     record.Work
	attempt  *runner.Attempt // once the record is claimed

	caller, key string // with the scope, they open the answer
	stored      []byte // the result of the record that was found, opened
}

// handle is the path of a request: identify, begin, run, and then in finish: judge, finish, send.
func (s *settings) handle(c *gin.Context) {
	r := &request{settings: s, work: s.work}
	admitted := s.guard.Enter(&r.http, c)
	defer r.http.Leave()
	if !admitted {
		return
	}

	// Identify. A request without a record still gets its transaction or its steps.
	recorded, err := r.identifyUnlessSkipped()
	if err != nil {
		r.http.RefuseKey(err)
		return
	}
	if !recorded {
		r.http.Skip()
		if !s.guard.Withhold || s.passes(c.Request) {
			return
		}
	}

	// Begin. Without an attempt there is nothing to run: this is a replay or a refusal.
	attempt, _, err := s.records.Begin(r.http.Context, &r.work)
	r.http.ID = r.work.ID
	if err != nil {
		r.refuse(err)
		return
	}
	if attempt == nil {
		r.replay()
		return
	}
	r.attempt = attempt
	attempt.Bind(r.http.HandlerContext())
	defer attempt.Abandon() // if the recovery handler panics

	// Run, unless the recovery handler finds that an earlier attempt has.
	if ctx := attempt.LookUp(); ctx != nil && !r.mayRunAgain(ctx) {
		return
	}
	ctx, err := attempt.Start()
	if err != nil {
		attempt.Abandon()
		r.refuse(err)
		return
	}
	defer r.finish() // after a panic too
	r.http.Run(ctx)
}

func (r *request) identifyUnlessSkipped() (recorded bool, err error) {
	s, source := r.settings, &r.http.Source
	r.work.Label = r.http.Label
	if s.passes(source.HTTP) || r.http.Exempt() {
		return false, nil
	}
	if s.originalRoute != "" {
		r.assumeOriginalRoute()
	}
	key, err := s.readKey(source)
	if s.optional && s.keyIsAbsent(source.HTTP, err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, r.identify(key)
}

// passes reports whether a request only reads. It gets no transaction and no steps, so its answer can stream.
func (s *settings) passes(request *http.Request) bool {
	switch request.Method {
	case http.MethodHead, http.MethodOptions:
		return true
	case http.MethodGet: // some gateways call back with it
		return s.key == nil
	}
	return false
}

func (r *request) refuse(err error) {
	switch {
	case errors.Is(err, record.ErrOutcomeUnknown), errors.Is(err, record.ErrCorrupt):
		r.http.Refuse(refusal.Unknown(r.work.ID))
	case errors.Is(err, record.ErrInProgress):
		r.http.Refuse(refusal.InProgress(r.work.ID))
	case errors.Is(err, record.ErrMismatch):
		r.http.Refuse(refusal.Reused())
	case errors.Is(err, runner.ErrInTransaction):
		r.http.Refuse(r.http.Misconfigured(err))
	default:
		r.http.RefuseUnclaimed(err, r.work.Wait > 0)
	}
}

// mayRunAgain runs the recovery handler, for a retry that has taken over a record in doubt. If it reports false, it has answered.
func (r *request) mayRunAgain(ctx context.Context) bool {
	switch e := r.http.Recover(ctx, r.settings.recovery); e.Verdict {
	case middleware.NotStarted:
		return true
	case middleware.InDoubt:
		_ = r.attempt.Finish(record.Ending{Verdict: record.NoVerdict, Failure: "the look-up failed: " + e.Failure}) // as below
		r.http.Refuse(refusal.Unknown(r.work.ID))
	default:
		_ = r.attempt.Finish(record.Ending{Verdict: record.Verdict(e.Verdict), Certain: true, Result: r.resultOf(e)}) // it has no transaction or steps to fail it
		r.http.Note(middleware.Recovered)
		r.write(e.Answer)
	}
	return false
}

var unreadableBody = []int{http.StatusBadRequest, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity}

// finish stores how the attempt ended, and only then lets the end of the answer leave.
func (r *request) finish() {
	// Judge.
	e := r.http.Judge()
	if r.http.Source.HasBOM && e.Answer != nil && slices.Contains(unreadableBody, e.Answer.Status) {
		r.work.ForgetsRejections = true // the byte order mark may be the cause, and a request without it looks the same
	}

	// Finish: now, or when outer middleware has had its say. Waiting changes nothing if the key is free either way.
	if e.Pending && (r.settings.guard.Withhold || r.work.Replays(record.Verdict(e.Verdict))) {
		if e.Verdict != middleware.Done {
			r.attempt.RollBack() // it can no longer commit, and outer middleware may need its rows
		}
		r.http.AwaitOuter(func(final guard.Ending) *middleware.Problem { return r.store(final) })
	} else if problem := r.store(e); problem != nil {
		r.http.Refuse(problem)
	}

	// Send.
	r.http.Send()
}

// store writes the ending to the record. If a withheld answer would now mislead its client, it returns a refusal.
func (r *request) store(e guard.Ending) *middleware.Problem {
	committed := false
	defer func() { r.http.EndTransaction(committed) }()
	ending := record.Ending{Verdict: record.Verdict(e.Verdict), Failure: e.Failure, Certain: r.http.Shared.Reject}
	if r.work.ID != "" && r.work.Replays(ending.Verdict) {
		ending.Result = r.resultOf(e)
	}
	err := r.attempt.Finish(ending)
	committed = err == nil && e.Verdict == middleware.Done
	switch {
	case !r.settings.guard.Withhold:
		return nil
	case e.Mistake != "":
		return r.http.Misconfigured(errors.New(e.Mistake))
	case errors.Is(err, record.ErrEndedByWork) && !r.work.InSteps:
		return r.http.Misconfigured(err)
	case errors.Is(err, record.ErrOutcomeUnknown), r.attempt.LeftInDoubt() && e.Shown != middleware.InDoubt:
		return refusal.Unknown(r.work.ID)
	case e.Unanswered && err == nil:
		_ = r.http.Misconfigured(errors.New(e.Failure)) // for its log line: steps may have had an effect
		return refusal.NotCommitted()
	case err != nil, e.Shown == middleware.Done && e.Verdict == middleware.InDoubt:
		return refusal.NotCommitted()
	}
	return nil
}

func (r *request) resultOf(e guard.Ending) string {
	switch {
	case e.Answer == nil:
		return noAnswer
	case e.NotKept != "":
		r.settings.guard.Reporter.Log(report.Each, slog.LevelWarn, "an answer was not kept for replay", "id", r.work.ID, "label", r.work.Label, "cause", e.NotKept)
		return notKept
	}
	return r.sealed(e.Answer)
}
