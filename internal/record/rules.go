package record

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/lease"
)

// These are the transitions that an attempt asks for. They neither read nor write a back end.

// The longest texts that a record holds.
const (
	maxHost    = 48
	maxFailure = 1024
)

var thisHost = hostName()

// OnFound decides what a record that is already there means for w. If w is neither to
// take it over nor refused, the record is w's answer.
func (w *Work) OnFound(found *Record) (takeOver bool, err error) {
	sameInput := found.Fingerprint == w.Fingerprint ||
		found.Legacy && w.LegacyFingerprint != "" && found.Fingerprint == w.LegacyFingerprint
	switch {
	case w.Job != "" && found.Job == nil: // an operator has ended and forgotten it meanwhile
		return false, ErrNotFound
	case found.Vacant():
		return true, nil
	case found.Kind != w.Kind:
		return false, wrongKind(found)
	case found.Job != nil:
		return w.onFoundJob(found, sameInput)
	case !sameInput && found.State == Rejected && !HasEffect(found.Steps):
		return true, nil // a corrected request
	case !sameInput:
		return false, ErrMismatch
	case found.InProgress():
		return false, ErrInProgress
	case !found.Unfinished():
		return false, nil
	}
	_, tooLate := w.RerunDeadline(found.Started, time.Now())
	return w.Recovers || w.Reruns && tooLate == nil || w.Resumes(found), nil
}

// ClaimsLate reports whether an attempt in place of previous, which may be nil, claims the record only when it comes to
// start a step. Such a run will most likely stop at a step that needs an operator, and is not to be in the way of that
// operator, or of an owner that has only paused. A job that runs again always claims first, since only the lease keeps
// its code from overlapping with another attempt's.
func (w *Work) ClaimsLate(previous *Record) bool {
	return previous != nil && w.Resumes(previous) && previous.IsInDoubt() && previous.AwaitsOperator() && !previous.Recurs()
}

// OnClaim returns the record of a new attempt in place of previous, which may be nil.
func (w *Work) OnClaim(previous *Record) *Record {
	retention := w.DoubtRetention.Truncate(time.Millisecond)
	r := &Record{
		Owner: cmp.Or(w.BatchOwner, NewOwner()), State: Running, Kind: w.Kind, Mode: w.Mode(), Fingerprint: w.Fingerprint, Started: time.Now(),
		Attempts: 1, Host: thisHost, Label: w.Label, Notes: w.Notes, Provider: Provider{Seed: w.Seed},
		Legacy: w.ID == w.LegacyID, TTL: w.Lease + retention, DoubtRetention: retention, Returns: Returns{Shape: w.Shape},
	}
	if w.Retention > DefaultRetention && w.Job == "" {
		r.Retention = w.Retention.Truncate(time.Millisecond)
	}
	if previous != nil {
		r.Decision, r.History = previous.Decision, previous.History
	}
	switch {
	case previous == nil:
	case previous.Job != nil:
		w.onClaimJob(r, previous)
	case previous.Unfinished():
		r.Started, r.Attempts, r.Failure = previous.Started, previous.Attempts+1, previous.Cause()
		r.Provider, r.Steps = previous.Provider, previous.stepsWithHosts()
		if !w.Resumes(previous) { // if this attempt dies, the first one's doubt must remain
			r.Mode, r.Provider.Doubted = Plain, true
		}
	default:
		r.Provider, r.Steps = previous.Provider.next(w.seedAfter(previous.Provider), previous.Steps), withoutOutcomes(previous.Steps)
	}
	return r
}

// OnEnd returns what an attempt leaves in place of its running record; nil for nothing.
func (w *Work) OnEnd(running Record, previous *Record, ending Ending, state State) *Record {
	if ending.Verdict == NoVerdict {
		return withLastFailure(AsReported(previous), ending.Failure)
	}
	r := running
	r.State, r.Result, r.Failure, r.TTL, r.DoubtRetention = state, "", "", w.Retention, 0
	if ending.Verdict == VerdictRejected && !w.FixedProviderKey && (ending.Certain || !r.Provider.Doubted) {
		r.Provider.Spent = true
	}
	switch state {
	case Done, Rejected:
		r.Result, r.Steps = ending.Result, WithoutResults(r.Steps)
		if r.Result != r.Kind.NotKept() {
			r.Returns, r.Retention = Returns{}, 0
		}
	case Free:
		return w.asFree(r)
	default:
		r.TTL, r.Failure = w.DoubtRetention, cmp.Or(running.Failure, FailureText(ending.Failure))
		if !w.InSteps {
			r.Result = ending.Result
		}
		return withLastFailure(&r, ending.Failure)
	}
	return &r
}

// withLastFailure returns r, which may be nil, with the failure of its latest attempt, if that is news.
func withLastFailure(r *Record, failure string) *Record {
	if r == nil || failure == "" || !r.Unfinished() || r.Job != nil || r.LatestCause() == FailureText(failure) {
		return r
	}
	failed := *r
	failed.LastFailure = FailureText(failure)
	return &failed
}

// StateAfter returns the state that a verdict leads to, steps aside.
func (w *Work) StateAfter(verdict Verdict) State {
	switch {
	case verdict == VerdictDone:
		return Done
	case verdict == VerdictRejected && !w.ForgetsRejections:
		return Rejected
	case verdict == VerdictInDoubt && w.Mode() == Plain:
		return InDoubt
	}
	return Free
}

// Replays reports whether retries may get the result of an attempt with such a verdict.
func (w *Work) Replays(verdict Verdict) bool { return w.StateAfter(verdict) != Free }

// asFree returns r with nothing but its provider keys and its history, or nil if the next attempt would come to the same ones.
func (w *Work) asFree(r Record) *Record {
	// Only a request can be VerdictRejected without being Certain. In a namespace, releases also differ in the key of a new record.
	doubtMatters := r.Provider.Doubted && (r.Kind == KindHTTP || isMixed(w.Seed))
	if doubtMatters {
		r.TTL = max(r.TTL, w.DoubtRetention)
	} else if !r.Provider.hasMoved() && len(r.Steps) == 0 && r.History == nil {
		return nil
	}
	if r.History == nil { // or else an operator may look for it by them
		r.Notes = nil
	}
	r.Steps, r.Returns, r.Retention = withoutOutcomes(r.Steps), Returns{}, 0
	return &r
}

// AsReported returns r with a lapse marked as logged, so that the next to find it stays silent.
func AsReported(r *Record) *Record {
	if r == nil || !IsNewLapse(r) {
		return r
	}
	marked := *r
	marked.Reported = true
	return &marked
}

func wrongKind(found *Record) error {
	if found.Kind == KindHTTP {
		return fmt.Errorf("%w: it belongs to an HTTP request", ErrCorrupt)
	}
	return fmt.Errorf("%w: it does not belong to an HTTP request", ErrCorrupt)
}

// OwnerAfter returns an owner that follows from another, and that no attempt has.
func OwnerAfter(owner string) string { return Fingerprint(digest.Of("owner", owner)) }

// NewOwner returns a random owner.
func NewOwner() string { return Fingerprint(lease.NewOwner()) }

func clip(text string, size int) string { return strings.ToValidUTF8(text[:min(len(text), size)], "") }

func hostName() string {
	name, _ := os.Hostname() // an unknown host is stored as none
	return clip(strings.Join(strings.FieldsFunc(name, unicode.IsSpace), "_"), maxHost)
}
