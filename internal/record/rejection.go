package record

import (
	"slices"
	"time"
)

// An operator may settle a request with a rejection, such as a bank's 402. What a rejection means for a retry depends
// on the route's options, which only its guard knows. So it is stored in one way, and the guard finishes the transition.

// TakesRejection reports whether an operator's rejection would count as one. Otherwise it is an answer like any other:
// the work is known to have happened, or it ran a job, which only Cancel gives up.
func (r *Record) TakesRejection() bool {
	return r.Kind == KindHTTP && r.Job == nil && (r.Unfinished() || r.Returns.Given && (r.State == Rejected || len(r.Steps) == 0))
}

// OnSettleRejected is OnSettle for an answer that says that the request was rejected.
func OnSettleRejected(found *Record, answer string, seen bool) (*Record, error) {
	if found.State == Rejected && found.Result == answer {
		return found, nil
	}
	r, err := OnSettle(found, KindHTTP, answer, seen)
	if err != nil || r == found || !found.TakesRejection() {
		return r, err
	}
	r.State, r.Provider.Spent, r.Steps = Rejected, true, slices.Clone(found.Steps) // a retry may resume after the finished ones
	for i := range r.Steps {
		if step := &r.Steps[i]; step.State == StepBegun { // the request got no further, so this is what was rejected
			step.State, step.Result, step.Spent, step.Host, step.Began = StepOpen, "an operator said that it was rejected", true, "", time.Time{}
		}
	}
	return r, nil
}

// HasGivenRejection reports whether the record is as OnSettleRejected has left it.
func (r *Record) HasGivenRejection() bool { return r.State == Rejected && r.Returns.Given }

// AdoptRejection makes a record with an operator's rejection what the work would have left after that answer. The
// verdict is the work's own on the answer. If that is no rejection, the answer stands as a result.
func (w *Work) AdoptRejection(found *Record, verdict Verdict) {
	found.Provider.Spent = verdict == VerdictRejected && !w.FixedProviderKey
	switch {
	case verdict != VerdictRejected:
		found.State = Done
	case !w.ForgetsRejections:
	case HasEffect(found.Steps):
		found.State, found.Result, found.Returns = Interrupted, "", Returns{}
	default:
		found.State, found.Result, found.Returns = Free, "", Returns{}
	}
}
