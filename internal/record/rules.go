package record

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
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
	samePayload := found.Fingerprint == w.Fingerprint ||
		found.Legacy && w.LegacyFingerprint != "" && found.Fingerprint == w.LegacyFingerprint
	switch {
	case w.Job != "" && found.Job == nil: // an operator has ended and forgotten it meanwhile
		return false, ErrNotFound
	case found.Vacant():
		return true, nil
	case found.Kind != w.Kind:
		return false, wrongKind(found)
	case found.Job != nil:
		return w.onFoundJob(found, samePayload)
	case !samePayload && found.State == Rejected && !hasEffect(found.Steps):
		return true, nil // a corrected request
	case !samePayload:
		return false, ErrMismatch
	case found.InProgress():
		return false, ErrInProgress
	}
	return found.Unfinished() && (w.Recovers || w.Reruns && w.mayRerun(found.Started) == nil || w.resumes(found)), nil
}

// onClaim returns the record of a new attempt in place of previous, which may be nil.
func (w *Work) onClaim(previous *Record) *Record {
	retention := w.DoubtRetention.Truncate(time.Millisecond)
	r := &Record{
		Owner: newOwner(), State: Running, Kind: w.Kind, Mode: w.mode(), Fingerprint: w.Fingerprint, Started: time.Now(),
		Attempts: 1, Host: thisHost, Label: w.Label, Notes: w.Notes, Provider: Provider{Seed: w.Seed},
		Legacy: w.ID == w.LegacyID, TTL: w.Lease + retention, DoubtRetention: retention, Returns: Returns{Shape: w.Shape},
	}
	if w.Retention > DefaultRetention && w.Job == "" {
		r.Retention = w.Retention.Truncate(time.Millisecond)
	}
	if previous != nil {
		r.Decision = previous.Decision
	}
	switch {
	case previous == nil:
	case previous.Job != nil:
		w.onClaimJob(r, previous)
	case previous.Unfinished():
		r.Started, r.Attempts, r.Failure = previous.Started, previous.Attempts+1, previous.Cause()
		r.Provider, r.Steps = previous.Provider, previous.stepsWithHosts()
		if !w.resumes(previous) { // if this attempt dies, the first one's doubt must remain
			r.Mode, r.Provider.Doubted = Plain, true
		}
	default:
		r.Provider, r.Steps = previous.Provider.next(w.seedAfter(previous.Provider), previous.Steps), withoutOutcomes(previous.Steps)
	}
	return r
}

// onEnd returns what an attempt leaves in place of its running record; nil for nothing.
func (w *Work) onEnd(running Record, previous *Record, ending Ending, state State) *Record {
	if ending.Effect == Untried {
		return withLastFailure(asReported(previous), ending.Failure)
	}
	r := running
	r.State, r.Payload, r.Failure, r.TTL, r.DoubtRetention = state, "", "", w.Retention, 0
	if ending.Effect == Declined && !w.FixedProviderKey && (ending.Certain || !r.Provider.Doubted) {
		r.Provider.Spent = true
	}
	switch state {
	case Done, Rejected:
		r.Payload, r.Steps = ending.Payload, withoutResults(r.Steps)
		if r.Payload != r.Kind.NotKept() {
			r.Returns, r.Retention = Returns{}, 0
		}
	case Free:
		return w.asFree(r)
	default:
		r.TTL, r.Failure = w.DoubtRetention, cmp.Or(running.Failure, failureText(ending.Failure))
		if !w.InSteps {
			r.Payload = ending.Payload
		}
		return withLastFailure(&r, ending.Failure)
	}
	return &r
}

// withLastFailure returns r, which may be nil, with the failure of its latest attempt, if that is news.
func withLastFailure(r *Record, failure string) *Record {
	if r == nil || failure == "" || !r.Unfinished() || r.Job != nil || r.LatestCause() == failureText(failure) {
		return r
	}
	failed := *r
	failed.LastFailure = failureText(failure)
	return &failed
}

// stateAfter returns the state that an effect leads to, steps aside.
func (w *Work) stateAfter(effect Effect) State {
	switch {
	case effect == Happened:
		return Done
	case effect == Declined && !w.ForgetsRejections:
		return Rejected
	case effect == Unknown && w.mode() == Plain:
		return InDoubt
	}
	return Free
}

// Replays reports whether retries may get the payload of an attempt with such an effect.
func (w *Work) Replays(effect Effect) bool { return w.stateAfter(effect) != Free }

// asFree returns r with nothing but its provider keys, or nil if the next attempt would come to the same ones.
func (w *Work) asFree(r Record) *Record {
	// Only a request can be Declined without being Certain. In a namespace, releases also differ in the key of a new record.
	doubtMatters := r.Provider.Doubted && (r.Kind == KindHTTP || isMixed(w.Seed))
	if doubtMatters {
		r.TTL = max(r.TTL, w.DoubtRetention)
	} else if !r.Provider.hasMoved() && len(r.Steps) == 0 {
		return nil
	}
	r.Notes, r.Steps, r.Returns, r.Retention = nil, withoutOutcomes(r.Steps), Returns{}, 0
	return &r
}

// asReported returns r with a lapse marked as logged, so that the next to find it stays silent.
func asReported(r *Record) *Record {
	if r == nil || !isNewLapse(r) {
		return r
	}
	marked := *r
	marked.Reported = true
	return &marked
}

// onSettle returns the record with an operator's payload, or found if it has that already. An earlier
// operator's gives way if the work could not read it, or if this one has seen it there.
func onSettle(found *Record, kind Kind, payload string, seen bool) (*Record, error) {
	job := found.Job
	switch {
	case found.Kind != kind:
		return nil, wrongKind(found)
	case found.State == Done && found.Payload == payload, job != nil && job.Abort == nil && job.Ended && job.Result == payload:
		return found, nil
	case job != nil && job.Abort != nil && !job.Ended:
		return nil, errors.New("the job is being undone, so it cannot be settled as done")
	case !found.TakesResult(), found.Returns.Given && found.Returns.Misfit == "" && !seen:
		return nil, ErrSettled
	}
	r := byOperator(found, Done)
	r.Payload, r.Failure, r.LastFailure, r.Steps, r.TTL = payload, "", "", withoutResults(r.Steps), max(r.TTL, found.Retention)
	if job != nil {
		r = asEnded(*r)
		if r.Job.Result = payload; kind == KindHTTP { // that is its answer, after which the job has nothing more to say
			r.State, r.Payload, r.Job = Done, payload, nil
		}
	}
	var err error
	r.Returns, err = found.Returns.given(payload)
	return r, err
}

// TakesResult reports whether an operator may give the work a result, or another one.
func (r *Record) TakesResult() bool {
	if job := r.Job; job != nil {
		return job.Abort == nil && (!job.Ended || job.Result == "" || r.Kind == KindHTTP || r.Returns.Given)
	}
	return r.Unfinished() || r.Payload == r.Kind.NotKept() || r.Returns.Given
}

// onForget returns what stands in place of a forgotten record; nil for nothing.
func onForget(found *Record, namespace string) *Record {
	r := byOperator(found, Free)
	r.Payload, r.Failure, r.Notes, r.Steps, r.Job = "", "", nil, withoutOutcomes(r.Steps), nil
	r.LastFailure, r.Returns, r.Retention = "", Returns{}, 0
	if found.Job != nil && found.Job.Abort != nil {
		r.Provider, r.Steps = r.Provider.forNewInput(r.Provider.Seed), nil
	}
	// An ending may be on its way a second time, and is stored if it finds no record. A paused
	// owner's first one should be: the operator did not know that the work had happened.
	derivable := isMixed(r.Provider.Seed) == (namespace != "") && !r.Provider.hasMoved() && len(r.Steps) == 0
	if found.Lapsed() && derivable {
		return nil
	}
	return r
}

// onSettleStep returns the record with an operator's word on one step: its result, or none if it did not happen.
func onSettleStep(found *Record, name, result string) (*Record, error) {
	at := slices.IndexFunc(found.Steps, func(s Step) bool { return s.Name == name })
	if at < 0 {
		return nil, fmt.Errorf("%w: it has no step %q", ErrNotFound, name)
	}
	step := found.Steps[at]
	switch {
	case !found.Unfinished(), found.Job != nil && found.Job.Ended:
		return nil, ErrSettled
	case result == "" && found.UndoHasBegun(step): // no run would meet that undo again, so the job could never end
		return nil, fmt.Errorf("the undo of the step %q has begun; decide on that, %q, first", name, UndoPrefix+name)
	case result == "":
		step = step.withoutOutcome()
	case step.TakesResult():
		returns, err := step.Returns.given(result)
		if err != nil {
			return nil, err
		}
		step.State, step.Result, step.Chain, step.Returns, step.Host = StepDone, result, "", returns, ""
		step.Rejected, step.Spent, step.Began = false, false, time.Time{}
	case step.Result != result:
		return nil, fmt.Errorf("%w for the step %q", ErrSettled, name)
	}
	r := byOperator(found, Interrupted)
	r.Failure, r.Steps = found.Cause(), slices.Clone(r.Steps)
	r.Steps[at] = step
	if r.Job != nil {
		job := r.changeJob()
		job.LastFailure, job.Rejected = "", false // it has been seen to
		return asWaiting(*r), nil
	}
	if r.Mode != InSteps || slices.ContainsFunc(r.Steps, r.NeedsOperator) {
		r.State = InDoubt
	}
	return r, nil
}

func byOperator(found *Record, state State) *Record {
	r := *found
	r.Owner = newOwner() // so that a first owner who wakes cannot overrule the operator
	r.State, r.DoubtRetention, r.Reported = state, 0, found.Reported && !state.Ended()
	r.TTL = max(found.TTL, DefaultRetention) // whoever would have found the doubt must find the decision
	return &r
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
