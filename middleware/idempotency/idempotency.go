// Package idempotency runs a handler once for each key, and replays its answer to
// retries, as in the IETF Idempotency-Key draft.
//
// The record of a request outlives the server that made it. After a crash, a panic
// or a 5xx the handler is not run again unless the application says that this is
// safe, with [AllowRetry] or [RunAgain].
package idempotency

import (
	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/middleware/by"
)

// New returns a guard whose records belong to a caller, a scope and a key. The
// caller keeps one user's answers from another, so it must come from authentication.
// The key is the Idempotency-Key header, unless [WithKey] says otherwise.
//
// Answers are stored encrypted under those three, which is as strong as the key is hard to
// guess. A store's WithSecret adds a secret.
//
// HEAD and OPTIONS pass through, and so does GET except with WithKey. New panics if
// an argument is nonsense, or the store would lose records: see redis.AllowDataLoss.
func New(store once.Store, caller by.Key, opts ...Option) gin.HandlerFunc {
	s := newSettings(store)
	s.caller, s.fingerprint = s.join("caller", caller), s.join("WithFingerprint", by.Request())
	return s.apply(opts).handle
}

// Webhook returns a guard for a sender that redelivers until it hears success. An
// event is known by its id and the path's parameters, and remembered for 30 days. Anything but a
// [middleware.Done] answer runs again on redelivery, and no refusal is a 2xx.
//
// Mount it after the signature check. It panics as [New] does.
func Webhook(store once.Store, event by.Key, opts ...Option) gin.HandlerFunc {
	s := newSettings(store)
	s.key, s.webhook, s.guard.NeverSucceed = s.join("event", event), true, true
	s.work.Reruns, s.work.FixedProviderKey = true, true
	return s.apply(opts).handle
}
