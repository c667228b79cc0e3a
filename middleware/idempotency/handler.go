package idempotency

import (
	"cmp"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// AllowRetry says that the handler has had no effect. Its answer goes to the client and is not kept, and the key is
// free again. If an earlier attempt is in doubt, the record stays so.
func AllowRetry(c *gin.Context) { guard.SharedOf(c).AllowRetry = true }

// RunAgain lets the recovery handler say that the first attempt had no effect. If the recovery handler writes nothing
// and reports no error, the route's handler runs next.
//
// The first attempt may only have paused, and may yet wake. So this is safe only for an effect that is fenced, or
// that its provider deduplicates: see [ProviderKey].
func RunAgain(c *gin.Context) { guard.SharedOf(c).RunAgain = true }

// Reject lets the recovery handler say that the first attempt was refused, as by a bank that declined. The answer
// that it writes then counts as [middleware.Rejected].
//
// The route's own handler may call it too, when the provider has declined the request's [ProviderKey]. That ends
// the doubt about an earlier attempt, which a 4xx alone does not, and the next attempt gets a new provider key.
func Reject(c *gin.Context) { guard.SharedOf(c).Reject = true }

// ID returns the key of the request's record, for [Settle] and the operator's calls
// of package once. It is empty if the request has none.
func ID(c *gin.Context) string {
	if r := guard.SharedOf(c).Record; r != nil {
		return r.RecordID()
	}
	return ""
}

// ProviderKey returns 32 hex digits to send to a payment provider as its own idempotency
// key. It is empty if the request has no record, and a step's own while one runs.
//
// The key is the same in every attempt and in recovery, until an attempt is rejected. Then it
// moves on, or the provider would replay its decline. A key that has been in doubt may have
// charged, so it moves only by [Reject] or once.StartOver. A webhook's never moves.
func ProviderKey(c *gin.Context) string {
	r := guard.SharedOf(c).Record
	if r == nil {
		return ""
	}
	return cmp.Or(runner.RunOf(c).ProviderKey(), r.ProviderKey())
}

// RecordID implements guard.Record.
func (r *request) RecordID() string { return r.work.ID }

// ProviderKey implements guard.Record.
func (r *request) ProviderKey() string {
	if r.attempt != nil {
		return r.attempt.ProviderKey()
	}
	return record.Provider{Seed: r.work.Seed}.Key(r.work.ID)
}
