package record

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/ginonce/ginonce/internal/lease"
)

// These are the state machine's transitions. They neither read nor write a back end.

// The longest texts that a record holds.
const (
	maxHost    = 48
	maxFailure = 1024
)

var thisHost = hostName()

// onFound decides what a record that is already there means for w. If w is neither to
// take it over nor refused, the record is w's answer.
func (w *Work) onFound(found *Record) (takeOver bool, err error) {
	switch {
	case found.Kind != w.Kind:
		return false, wrongKind(found)
	case found.Fingerprint != w.Fingerprint && found.State == Rejected:
		return true, nil // a corrected request
	case found.Fingerprint != w.Fingerprint:
		return false, ErrMismatch
	case found.InProgress():
		return false, ErrInProgress
	}
	return found.Doubtful() && w.takesOver(), nil
}

// onClaim returns the record of a new attempt in place of previous, which may be nil.
func (w *Work) onClaim(previous *Record) Record {
	retention := w.DoubtRetention.Truncate(time.Millisecond)
	r := Record{
		Owner: newOwner(), State: Running, Kind: w.Kind, Fingerprint: w.Fingerprint, Started: time.Now(),
		Attempts: 1, Host: thisHost, TTL: w.Lease + retention, DoubtRetention: retention,
	}
	if previous != nil && previous.Doubtful() {
		r.Started, r.Attempts, r.Failure = previous.Started, previous.Attempts+1, previous.Cause()
	}
	return r
}

// onEnd returns what an attempt leaves in place of its running record; nil for nothing.
func (w *Work) onEnd(running Record, previous *Record, ending Ending) *Record {
	r := running
	r.Payload, r.Failure, r.TTL, r.DoubtRetention = ending.Payload, "", w.Retention, 0
	switch {
	case ending.Effect == Untried:
		return asReported(previous)
	case !w.Keeps(ending.Effect):
		return nil
	case ending.Effect == Happened:
		r.State = Done
	case ending.Effect == Declined:
		r.State = Rejected
	default:
		r.State, r.TTL = InDoubt, w.DoubtRetention
		r.Failure = cmp.Or(running.Failure, clip(ending.Failure, maxFailure))
	}
	return &r
}

// Keeps reports whether an attempt with such an effect leaves a record of its own.
func (w *Work) Keeps(effect Effect) bool {
	return effect == Happened || effect == Unknown || effect == Declined && !w.ForgetsRejections
}

// asReported returns r with a lapse marked as logged, so that the next to find it stays silent.
func asReported(r *Record) *Record {
	if r == nil || !r.Lapsed() {
		return r
	}
	marked := *r
	marked.Reported = true
	return &marked
}

// onSettle returns the record with an operator's payload, or nil if it has that already.
func onSettle(found *Record, kind Kind, payload string) (*Record, error) {
	switch {
	case found.Kind != kind:
		return nil, wrongKind(found)
	case found.InProgress():
		return nil, ErrInProgress
	case found.State == Done && found.Payload == payload:
		return nil, nil
	case !found.Doubtful() && found.Payload != kind.NotKept():
		return nil, ErrSettled
	}
	r := *found
	r.Owner = newOwner() // so that a first owner who wakes cannot overrule the operator
	r.State, r.Payload, r.Failure, r.DoubtRetention, r.Reported = Done, payload, "", 0, false
	r.TTL = max(found.TTL, DefaultRetention) // whoever would have found the doubt must find the result
	return &r, nil
}

func wrongKind(found *Record) error {
	if found.Kind == KindHTTP {
		return fmt.Errorf("%w: it belongs to an HTTP request, not a job", ErrCorrupt)
	}
	return fmt.Errorf("%w: it belongs to a job, not an HTTP request", ErrCorrupt)
}

func newOwner() string { return Fingerprint(lease.NewOwner()) }

func clip(text string, size int) string { return strings.ToValidUTF8(text[:min(len(text), size)], "") }

func hostName() string {
	name, _ := os.Hostname() // an unknown host is stored as none
	return clip(strings.Join(strings.FieldsFunc(name, unicode.IsSpace), "_"), maxHost)
}
