// Package idempotency runs a handler once for each key, and replays its answer to
// retries, as in the IETF Idempotency-Key draft.
//
// The record of a request outlives the server that made it. After a crash, a panic
// or a 5xx the handler is not run again unless the application says that this is
// safe: with [AllowRetry], [RunAgain], [InTx], [InSteps] or [Webhook].
package idempotency

import (
	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/middleware/by"
)

// New returns a guard whose records belong to a caller, a scope and a key. The caller keeps one user's answers from
// another, so it must come from authentication. The key is the Idempotency-Key header, unless [WithKey] says
// otherwise.
//
// Answers are stored encrypted under those three values, which is as strong as the key is hard to guess. A store's
// WithSecret adds a secret. A replay has the first answer's status, body and trailers, and Idempotent-Replayed: true.
// It also has the headers that were set inside the guard, except Set-Cookie and hop-by-hop headers.
//
// A handler that contradicts itself leaves its record in doubt, as when it fails after it has begun a success, or
// sends less than its Content-Length. A 4xx is not kept if the client left and no key had read the body, since the
// handler may have rejected half an upload.
//
// A client that hangs up does not stop the handler. Its context ends at the request's deadline, or 5 minutes after
// the client has left. A lease that lapses ends it only where another attempt could repeat the work: in a [Webhook],
// and with [WithRecover]. With [InTx] or [InSteps] the handler goes on until its record is taken over.
//
// HEAD and OPTIONS requests pass through, and so does GET except with WithKey. They can stream, and have no
// transaction or steps. A request that [Optional] or [WithSkip] lets through keeps its InTx or InSteps.
//
// New panics if an argument is nonsense, or if the store would lose records: see redis.AllowDataLoss.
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
