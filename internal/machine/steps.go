package machine

import (
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// StepSpec is what the application's code says of a step.
type StepSpec struct {
	Name       string // in the code, and in errors
	StoredName string // in records; it differs after a rename
	Shape      string // of its result
	record.Recovery
	Undo record.UndoKind
	// IndependentUndo means that its undo holds up no earlier one.
	IndependentUndo bool
	Timeout         time.Duration // zero for the job's

	InTx bool
	// Added declares a new step, and not a renamed one.
	Added bool
	// Independent means that nothing rests on the step's failure, which is therefore not kept.
	Independent bool
	ReadOnly    bool

	// Invalid is why the step must be refused, if its caller has found a reason.
	Invalid error
}

// call is the step under way, from Enter to Leave.
type call struct {
	spec    StepSpec
	step    record.Step // as it is if its function never runs
	begun   record.Step // as it is while its function runs
	stage   stage
	inDoubt bool      // an earlier call may have had the step's effect
	entered time.Time // zero outside a job, which alone has a history
}

type stage uint8

const (
	entered  stage = iota // the step replays, or its look-up runs
	starting              // its start is being stored, or its transaction opened
	calling               // its function runs
	txEnding              // its transaction has been told to commit or roll back
)

func (c *call) hasOpenTx() bool { return c != nil && c.stage == calling && c.spec.InTx }

// steps is what an attempt knows of its record's steps.
type steps struct {
	list      []record.Step // in the order in which they were first stored
	inherited int           // how many of them are from earlier attempts
	index     map[string]int
	met       map[string]bool // the names that this run has come to
	size      int             // of their results
	unstored  string          // a step that may have had its effect, and whose outcome is not stored
}

func newSteps(stored []record.Step) steps {
	s := steps{inherited: len(stored), index: map[string]int{}, met: map[string]bool{}}
	for _, step := range stored {
		s.put(step)
	}
	return s
}

// get returns an open step for a name that is not known.
func (s *steps) get(name string) (step record.Step, known bool) {
	if at, known := s.index[name]; known {
		return s.list[at], true
	}
	return record.Step{Name: name, State: record.StepOpen}, false
}

func (s *steps) put(step record.Step) {
	at, known := s.index[step.Name]
	if !known {
		at, s.list = len(s.list), append(s.list, record.Step{})
		s.index[step.Name] = at
	}
	s.size += len(step.Result) - len(s.list[at].Result)
	s.list[at] = step
}

func (s *steps) find(matches func(record.Step) bool) (record.Step, bool) {
	return first(s.list, matches)
}

// findUnmet looks among the steps of earlier attempts that this run has not come to.
func (s *steps) findUnmet(matches func(record.Step) bool) (record.Step, bool) {
	return first(s.list[:s.inherited], func(step record.Step) bool { return !s.met[step.Name] && matches(step) })
}

func first(list []record.Step, matches func(record.Step) bool) (step record.Step, found bool) {
	if at := slices.IndexFunc(list, matches); at >= 0 {
		return list[at], true
	}
	return step, false
}

func (s *steps) haveEffect() bool { return record.HasEffect(s.list) }

func (s *steps) haveEffectAfter(step record.Step) bool {
	return record.HasEffect(s.list[s.index[step.Name]+1:])
}

// room returns how large the next result may be.
func (s *steps) room() int { return min(record.MaxStepResult, record.MaxStepResults-s.size) }
