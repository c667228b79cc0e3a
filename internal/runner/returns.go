package runner

import (
	"context"
	"slices"

	"github.com/ginonce/ginonce/internal/record"
)

// noteReturns is for a step that this run has met and not run. Its type may have changed since it was stored.
func (s *stepper) noteReturns(w *record.Work, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, known := s.places[w.StoredName()]
	if !known {
		return
	}
	step := &s.steps[at]
	if step.Returns.Misfit = ""; step.Result != "" && step.State == record.StepDone && err != nil {
		step.Returns.Misfit = record.FailureText(err.Error())
	}
	if step.Returns.Shape = ""; step.TakesResult() {
		step.Returns.Shape = w.Shape
	}
}

// passOnReturns puts what noteReturns has learnt into the record that the attempt took over, since that may go
// back as it was. This changes nothing for its owner, or for an operator who has read it.
func (s *stepper) passOnReturns() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.resuming() || slices.EqualFunc(s.previous.Steps, s.steps[:s.inherited], func(a, b record.Step) bool { return a.Returns == b.Returns && a.Resumable == b.Resumable }) || s.changed {
		return
	}
	r := *s.previous
	r.Steps = slices.Clone(r.Steps)
	for i := range r.Steps {
		r.Steps[i].Returns, r.Steps[i].Resumable = s.steps[i].Returns, s.steps[i].Resumable
	}
	if s.claim == nil && !record.IsNewLapse(s.previous) { // a lapse is marked first
		_, _ = s.store.Swap(context.Background(), s.work.ID, s.previous, &r) // else the next run tries
	}
	s.previous = &r
}
