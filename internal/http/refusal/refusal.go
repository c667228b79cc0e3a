// Package refusal words the guards' refusals. None shows an address, or anything
// of another caller's.
package refusal

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/ginonce/ginonce/middleware"
)

func problem(status int, code middleware.Code, id, detail string, retryAfter time.Duration) *middleware.Problem {
	return &middleware.Problem{
		Title: http.StatusText(status), Status: status, Code: code, Detail: detail, ID: id, RetryAfter: retryAfter,
	}
}

// Missing refuses a request that lacks a header or field.
func Missing(subject string) *middleware.Problem {
	return problem(http.StatusBadRequest, middleware.KeyMissing, "", subject+" is missing or empty", 0)
}

// Invalid refuses a request whose header or field cannot be used.
func Invalid(subject, cause string) *middleware.Problem {
	return problem(http.StatusBadRequest, middleware.KeyInvalid, "", subject+": "+cause, 0)
}

// Completed returns an application's own refusal of a key with what it has left out. Its status is never a success.
func Completed(p middleware.Problem) *middleware.Problem {
	if p.Status < http.StatusBadRequest || p.Status > 599 {
		p.Status = http.StatusBadRequest
	}
	p.Title, p.Code = cmp.Or(p.Title, http.StatusText(p.Status)), cmp.Or(p.Code, middleware.KeyInvalid)
	return &p
}

// TooLarge refuses a body past its limit.
func TooLarge(limit int64) *middleware.Problem {
	return problem(http.StatusRequestEntityTooLarge, middleware.BodyTooLarge, "", fmt.Sprintf("the body is over %d bytes", limit), 0)
}

// InProgress refuses a duplicate. How long the first will take is not known.
func InProgress(id string) *middleware.Problem {
	return problem(http.StatusConflict, middleware.InProgress, id, "a request with the same key is in progress", time.Second)
}

// CoolingDown refuses a request that follows its twin too soon.
func CoolingDown(id string, left time.Duration) *middleware.Problem {
	return problem(http.StatusConflict, middleware.CoolingDown, id, "a request with the same key was just completed", max(left, time.Second))
}

// Reused refuses another payload under a known key.
func Reused() *middleware.Problem {
	return problem(http.StatusUnprocessableEntity, middleware.KeyReused, "", "the key was already used for a different request", 0)
}

// Unknown refuses a retry of a request in doubt.
func Unknown(id string) *middleware.Problem {
	return problem(http.StatusInternalServerError, middleware.OutcomeUnknown, id,
		"an earlier request with this key may or may not have taken effect; do not send it again under a new key", 0)
}

// NotKept refuses a retry that has nothing to replay.
func NotKept(id string) *middleware.Problem {
	return problem(http.StatusInternalServerError, middleware.ResponseNotKept, id,
		"an earlier request with this key was handled, but its response was not kept; do not send it again under a new key", 0)
}

// Misconfigured refuses a request for a mistake that only the log describes.
func Misconfigured() *middleware.Problem {
	return problem(http.StatusInternalServerError, middleware.Misconfigured, "", "the server is misconfigured, and this request had no effect", 0)
}

// Silent takes the place of the answer that a handler did not write.
func Silent(id string) *middleware.Problem {
	return problem(http.StatusInternalServerError, middleware.Misconfigured, id,
		"the server is misconfigured, and this request may have taken effect; do not send it again under a new key", 0)
}

// Unavailable refuses a request that the store could not vouch for.
func Unavailable() *middleware.Problem {
	return problem(http.StatusServiceUnavailable, middleware.StoreUnavailable, "",
		"duplicates cannot be checked for now, so the request was not run; send it again", time.Second)
}

// ContextInUse refuses a request whose Gin context an earlier request's handler still has.
func ContextInUse() *middleware.Problem {
	return problem(http.StatusServiceUnavailable, middleware.StoreUnavailable, "", "the request was not run; send it again", time.Second)
}

// NotCommitted takes the place of an answer whose transaction has failed to commit, or may have.
func NotCommitted() *middleware.Problem {
	return problem(http.StatusServiceUnavailable, middleware.StoreUnavailable, "",
		"the request could not be completed; send it again with the same key", time.Second)
}
