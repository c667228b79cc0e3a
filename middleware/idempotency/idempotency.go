// Package idempotency runs a handler once for each key, and replays its answer to
// retries, as in the IETF Idempotency-Key draft.
//
// The record of a request outlives the server that made it. After a crash, a panic
// or a 5xx the handler is not run again unless the application says that this is
// safe, with [AllowRetry] or [RunAgain].
package idempotency

import (
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/guard"
	"github.com/ginonce/ginonce/internal/keys"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/refusal"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/redis"
)

// New returns a guard whose records belong to a caller, a scope and a key. The
// caller keeps one user's answers from another, so it must come from authentication.
// The key is the Idempotency-Key header, unless [WithKey] says otherwise.
//
// HEAD and OPTIONS pass through, and so does GET except with WithKey. New panics if
// an argument is nonsense, or Redis would lose records: see [redis.AllowDataLoss].
func New(store *redis.Store, caller by.Key, opts ...Option) gin.HandlerFunc {
	s := newSettings(store)
	s.caller, s.fingerprint = s.join("caller", caller), s.join("WithFingerprint", by.Request())
	return s.apply(opts).handle
}

// Webhook returns a guard for a sender that redelivers until it hears success. An
// event is known by its id alone and remembered for 7 days. Anything but a
// [middleware.Done] answer runs again on redelivery, and no refusal is a 2xx.
//
// Mount it after the signature check. It panics as [New] does.
func Webhook(store *redis.Store, event by.Key, opts ...Option) gin.HandlerFunc {
	s := newSettings(store)
	s.key, s.webhook, s.NeverSucceed = s.join("event", event), true, true
	s.policy.Retention, s.policy.TakeOver = webhookRetention, true
	return s.apply(opts).handle
}

func (s *settings) handle(c *gin.Context) {
	v := s.Enter(c)
	defer v.Leave()
	if s.passes(c.Request) || v.Skipped() {
		v.Skip()
		return
	}
	key, err := s.readKey(v)
	if s.optional && s.keyIsAbsent(c.Request, err) {
		v.Skip()
		return
	}
	work := record.Work{Policy: s.policy, Store: s.Store, Label: v.Label}
	if err == nil {
		work.ID, work.Fingerprint, err = s.identify(v, key)
	}
	if err != nil {
		v.RefuseKey(err)
		return
	}
	v.ID, v.RecordID, v.Fingerprint = work.ID, work.ID, work.Fingerprint

	switch attempt, ended, err := work.Begin(c.Request.Context()); {
	case attempt != nil:
		s.run(v, attempt)
	case err == nil:
		replay(v, ended)
	case errors.Is(err, record.ErrInProgress):
		v.Refuse(refusal.InProgress(v.ID))
	case errors.Is(err, record.ErrMismatch):
		v.Refuse(refusal.Reused())
	case errors.Is(err, record.ErrCorrupt):
		v.Refuse(refusal.Unknown(v.ID))
	default:
		v.RefuseUnclaimed(err, s.policy.Wait > 0)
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

func (s *settings) readKey(v *guard.Visit) (string, error) {
	if s.key == nil {
		return headerKey(v.C.Request.Header)
	}
	return keys.Value(*s.key, &v.Request)
}

// keyIsAbsent tells a client that sends no key from one whose header is blank by mistake.
func (s *settings) keyIsAbsent(request *http.Request, err error) bool {
	if s.key == nil {
		return request.Header[keyHeader] == nil
	}
	problem, ok := errors.AsType[*middleware.Problem](err)
	return ok && problem.Code == middleware.KeyMissing
}

// identify derives a record's id and fingerprint, which are part of the stored format.
func (s *settings) identify(v *guard.Visit, key string) (id, fingerprint string, err error) {
	var caller string
	if s.caller != nil {
		if caller, err = keys.Value(*s.caller, &v.Request); err != nil {
			return "", "", err
		}
	}
	if s.fingerprint != nil {
		payload, err := keys.Value(*s.fingerprint, &v.Request)
		if err != nil {
			return "", "", err
		}
		fingerprint = record.Fingerprint(digest.Of("http", payload))
	}
	return "http:" + digest.Hex(v.Scope, caller, key), fingerprint, nil
}
