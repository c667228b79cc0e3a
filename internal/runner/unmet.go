package runner

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// A resumed run may be other code than the run before it, and steps are known only by name. So
// a step that is new to the record may be an old one under another name, until the run has met
// all the old ones. These functions need the stepper's mutex.

var errUnmet = fmt.Errorf("%w: this run has not met all of its steps", record.ErrOutcomeUnknown)

// unmet returns a step of an earlier attempt that may have had an effect, and that this run has not come to.
func (s *stepper) unmet() (_ record.Step, found bool) {
	at := slices.IndexFunc(s.steps[:s.inherited], func(step record.Step) bool {
		return step.HasEffect() && !s.running.Waives(step) && !s.met[step.Name] && (s.undoing || !step.IsUndo())
	})
	if at < 0 {
		return record.Step{}, false
	}
	return s.steps[at], true
}

func (s *stepper) hasMetAll() bool {
	_, found := s.unmet()
	return !found
}

// isNew reports whether step, which w describes, is about to start and may be another under a new name.
func (s *stepper) isNew(w *record.Work, step record.Step) bool {
	_, known := s.places[step.Name]
	return !s.undoing && !w.Step.Added && !w.Step.ReadOnly && (!known || step.Bypassed && step.State == record.StepOpen)
}

// checkNew refuses a new step that might repeat an unmet one.
func (s *stepper) checkNew(w *record.Work) error {
	unmet, found := s.unmet()
	if !found {
		return nil
	}
	return s.reportUnmet(fmt.Errorf("%w: the new step %[2]q comes before %[3]q, which an earlier run began. "+
		"If it is that step renamed, give it once.Formerly(%[3]q); if it was added, once.Added(). "+
		"If %[3]q was removed or moved, %[4]s", errUnmet, w.ID, unmet.Name, cureFor(unmet)))
}

// checkAllMet refuses an ending that takes no account of an unmet step.
func (s *stepper) checkAllMet() error {
	unmet, found := s.unmet()
	if !found {
		return nil
	}
	return s.reportUnmet(fmt.Errorf("%w: the run skipped the finished step %q. Move checks that can come out otherwise on a retry "+
		"into a step; if the step was removed, %s", errUnmet, unmet.Name, cureFor(unmet)))
}

// cureFor advises on a step that the code no longer has. To forget a step is to lose its undo.
func cureFor(unmet record.Step) string {
	if unmet.Undo == record.HasUndo {
		return "put it back until its jobs have ended, since only then can it be undone"
	}
	return "put it back, or forget it with once.ForgetStep"
}

func (s *stepper) reportUnmet(err error) error {
	s.store.Log(report.Each, slog.LevelError, "a resumed run has not met an earlier step", "id", s.work.ID, "label", s.work.Label, "error", err)
	return err
}

// markBypassed comes before a new step starts. An unmet step that had no effect may be its old name. If
// the record still knew that name, a server with the old code would run it ahead of the new one.
func (s *stepper) markBypassed() error {
	for _, step := range s.steps[:s.inherited] {
		if s.met[step.Name] || step.Bypassed {
			continue
		}
		step.Bypassed = true
		if err := s.saveLocked(&step); err != nil {
			return err
		}
	}
	return nil
}
