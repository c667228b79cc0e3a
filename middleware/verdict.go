package middleware

import "net/http"

// Verdict is what a handler's answer says about its effect.
type Verdict int

const (
	// InDoubt means that the effect may or may not have happened.
	InDoubt Verdict = iota
	// Done means that it happened.
	Done
	// Rejected means that it did not, and that the same request would fail again.
	Rejected
	// NotStarted means that it did not, and that the same request may run again.
	NotStarted
)

// ByStatus is the verdict that guards use unless WithVerdict gives another.
func ByStatus(status int) Verdict {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusTooEarly, http.StatusTooManyRequests:
		return NotStarted
	case http.StatusRequestTimeout:
		return InDoubt
	}
	switch status / 100 {
	case 2, 3:
		return Done
	case 4:
		return Rejected
	}
	return InDoubt
}
