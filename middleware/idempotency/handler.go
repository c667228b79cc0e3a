package idempotency

import (
	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/http/guard"
)

// AllowRetry is the handler's word that nothing happened. Its answer goes to the
// client and is not kept, and the key is free again.
func AllowRetry(c *gin.Context) { guard.SharedOf(c).AllowRetry = true }

// RunAgain is the recovery handler's word that the first attempt had no effect.
// If that handler writes nothing and reports no error, the route's handler runs next.
//
// A first attempt that only paused may yet wake. So this is safe only for an effect
// that is fenced, or that its provider deduplicates: see [ProviderKey].
func RunAgain(c *gin.Context) { guard.SharedOf(c).RunAgain = true }

// ID returns the key of the request's record, for [Settle] and the operator's calls
// of package once. It is empty if the request has none.
func ID(c *gin.Context) string { return guard.SharedOf(c).RecordID }

// ProviderKey returns 32 hex digits to send to a payment provider as its own
// idempotency key. They are the same in every attempt and in recovery, and differ
// for a corrected payload. It is empty if the request has no record.
func ProviderKey(c *gin.Context) string {
	if shared := guard.SharedOf(c); shared.RecordID != "" {
		return digest.Hex("provider", shared.RecordID, shared.Fingerprint)
	}
	return ""
}
