package runner

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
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

// NoteMisfit tells the operator if err, which reading w's stored result gave, is about one that an operator has given.
func (s *Store) NoteMisfit(ctx context.Context, w *record.Work, result string, err error) {
	if !errors.Is(err, record.ErrResultUnreadable) {
		return
	}
	found, _ := s.Read(ctx, w.ID) // after any failure, the next caller tries
	if found == nil || !found.Returns.Given || found.Returns.Misfit != "" && found.Returns.Shape == w.Shape {
		return
	}
	if found.Result != result && (found.Job == nil || found.Job.Result != result) { // it has been corrected since
		return
	}
	r := *found
	r.Returns.Shape, r.Returns.Misfit = w.Shape, record.FailureText(err.Error())
	if first, _ := s.Swap(ctx, w.ID, found, &r); first {
		s.Log(report.Each, slog.LevelError, "an operator's result cannot be read; settle it again", "id", w.ID, "label", w.Label, "error", err)
	}
}
