package idempotency

import (
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/http/refusal"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/middleware"
)

func init() { record.RequestKey = gin.ContextRequestKey }

// request is one request in the guard, and the record.Performer of its work.
type request struct {
	guard.Request
	settings *settings
	work     record.Work
	run      *record.Run  // once the work has begun
	ending   guard.Ending // of the route's handler, or of the recovery handler
	mistake  error        // why the handler's success could not be committed
}

// handle names the request's record and hands the rest to record.Store.Do. That calls back
// for a first request (run.go) or a recovery (recover.go), or finds an answer (replay.go).
func (s *settings) handle(c *gin.Context) {
	r := &request{settings: s, work: s.work}
	s.Enter(&r.Request, c)
	defer r.Leave()
	if s.passes(r.HTTP) {
		r.Skip()
		r.PassThrough()
		return
	}
	if r.Exempt() {
		r.skip()
		return
	}
	if s.formerRoute != "" {
		r.assumeFormerRoute()
	}
	key, err := s.readKey(&r.Source)
	if s.optional && s.keyIsAbsent(r.HTTP, err) {
		r.skip()
		return
	}
	if err == nil {
		err = r.identify(key)
	}
	if err != nil {
		r.RefuseKey(err)
		return
	}
	r.takeNotes()
	r.answer(s.records.Do(r.Context, &r.work, r))
}

// takeNotes leaves out what it cannot read: a note is never a reason to refuse.
func (r *request) takeNotes() {
	for _, note := range r.settings.notes {
		if value, err := keys.Value(*note.key, &r.Source); err == nil {
			r.work.AddNote(note.name, value)
		}
	}
}

// skip lets the request through without a record. It still gets its transaction or its steps.
func (r *request) skip() {
	r.Skip()
	if !r.withholds() {
		r.PassThrough()
		return
	}
	r.work.Label = r.Label
	r.answer(r.settings.records.DoUnrecorded(r.Context, &r.work, r))
}

func (r *request) answer(outcome record.Outcome, err error) {
	r.ID = r.work.ID
	switch {
	case outcome.Ran != nil:
		r.afterRun(outcome.Ran, err)
	case errors.Is(err, record.ErrOutcomeUnknown), errors.Is(err, record.ErrCorrupt):
		r.Refuse(refusal.Unknown(r.ID))
	case errors.Is(err, record.ErrInProgress):
		r.Refuse(refusal.InProgress(r.ID))
	case errors.Is(err, record.ErrMismatch):
		r.Refuse(refusal.Reused())
	case errors.Is(err, record.ErrInTransaction):
		r.Refuse(r.Misconfigured(err))
	case err != nil:
		r.RefuseUnclaimed(err, r.work.Wait > 0)
	case outcome.Recovered:
		r.Note(middleware.Recovered)
		r.send(r.ending.Answer)
	default:
		r.replay(outcome.Found)
	}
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

// keyIsAbsent tells a client that sends no key from one whose header is blank by mistake.
func (s *settings) keyIsAbsent(request *http.Request, err error) bool {
	if s.key == nil {
		return request.Header[keyHeader] == nil
	}
	problem, ok := errors.AsType[*middleware.Problem](err)
	return ok && problem.Code == middleware.KeyMissing
}

// RecordID implements guard.Record.
func (r *request) RecordID() string { return r.work.ID }

// ProviderKey implements guard.Record.
func (r *request) ProviderKey() string {
	if r.run != nil {
		return r.run.ProviderKey()
	}
	return record.Provider{Seed: r.work.Seed}.Key(r.work.ID)
}
