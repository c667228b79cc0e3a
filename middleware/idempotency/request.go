package idempotency

import (
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/http/refusal"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/middleware"
)

// request is one request in the guard, and the record.Performer of its work.
type request struct {
	*guard.Request
	settings *settings
	work     record.Work
	ending   guard.Ending // of the route's handler, or of the recovery handler
}

// handle names the request's record and hands the rest to record.Store.Do. That calls back
// for a first request (run.go) or a recovery (recover.go), or finds an answer (replay.go).
func (s *settings) handle(c *gin.Context) {
	r := &request{Request: s.Enter(c), settings: s, work: s.work}
	defer r.Leave()
	if s.passes(c.Request) || r.Exempt() {
		r.Skip()
		return
	}
	key, err := r.readKey()
	if s.optional && s.keyIsAbsent(c.Request, err) {
		r.Skip()
		return
	}
	if err == nil {
		err = r.identify(key)
	}
	if err != nil {
		r.RefuseKey(err)
		return
	}

	outcome, err := s.records.Do(c.Request.Context(), &r.work, r)
	switch {
	case errors.Is(err, record.ErrOutcomeUnknown), errors.Is(err, record.ErrCorrupt):
		r.Refuse(refusal.Unknown(r.ID))
	case errors.Is(err, record.ErrInProgress):
		r.Refuse(refusal.InProgress(r.ID))
	case errors.Is(err, record.ErrMismatch):
		r.Refuse(refusal.Reused())
	case err != nil:
		r.RefuseUnclaimed(err, r.work.Wait > 0)
	case outcome.Found != nil:
		r.replay(outcome.Found)
	case outcome.Recovered:
		r.Note(middleware.Recovered)
		r.send(r.ending.Answer)
	default:
		r.amendIfAnsweredOutside(outcome.Ran)
	}
}

func (s *settings) passes(request *http.Request) bool {
	switch request.Method {
	case http.MethodHead, http.MethodOptions:
		return true
	case http.MethodGet: // some gateways call back with it
		return s.key == nil
	}
	return false
}

func (r *request) readKey() (string, error) {
	if r.settings.key == nil {
		return headerKey(r.C.Request.Header)
	}
	return keys.Value(*r.settings.key, &r.Source)
}

// keyIsAbsent tells a client that sends no key from one whose header is blank by mistake.
func (s *settings) keyIsAbsent(request *http.Request, err error) bool {
	if s.key == nil {
		return request.Header[keyHeader] == nil
	}
	problem, ok := errors.AsType[*middleware.Problem](err)
	return ok && problem.Code == middleware.KeyMissing
}

// identify derives the record's id and fingerprint, which are part of the stored format.
func (r *request) identify(key string) (err error) {
	s, caller := r.settings, ""
	if s.caller != nil {
		if caller, err = keys.Value(*s.caller, &r.Source); err != nil {
			return err
		}
	}
	if s.fingerprint != nil {
		payload, err := keys.Value(*s.fingerprint, &r.Source)
		if err != nil {
			return err
		}
		r.work.Fingerprint = record.Fingerprint(digest.Of("http", payload))
	}
	r.work.ID, r.work.Label = "http:"+digest.Hex(r.Scope, caller, key), r.Label
	r.ID, r.RecordID, r.Fingerprint = r.work.ID, r.work.ID, r.work.Fingerprint
	return nil
}
