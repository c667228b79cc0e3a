package machine_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/record"
)

// script plays events on an attempt, and lets every write land.
type script struct {
	machine.Attempt
	writes []string
}

// newScript returns a request's attempt in place of previous, which may be nil.
func newScript(previous *record.Record) *script {
	work := record.NewWork(record.KindHTTP)
	work.ID, work.InSteps = "k", true
	return &script{Attempt: machine.New(&work, previous, work.OnClaim(previous))}
}

var (
	phaseNames  = []string{"Claimed", "Working", "StartingOver", "Forward", "Collecting", "Undoing", "Answering", "Ended"}
	actionNames = []string{"Return", "Store", "Skip", "Replay", "LookUp", "Start", "Call", "CallInTx", "CallJob", "CollectUndos", "CallUndo"}
	writeNames  = []string{"", "save", "commit", "rollback", "replace", "schedule", "commit", "rollback"}

	checkout = record.Job{Name: "checkout"}
	abort    = &record.AbortMark{Cause: errDeclined}
	done     = machine.Outcome{Ending: record.Ending{Verdict: record.VerdictDone, Result: "true"}}
)

func (s *script) play(next machine.Next) machine.Next {
	for next.Do == machine.Store {
		s.writes = append(s.writes, writeNames[next.Write.Kind])
		next = s.Written(nil)
	}
	return next
}

// run takes a step from Enter to Leave.
func (s *script) run(spec machine.StepSpec, outcome machine.Outcome) machine.Next {
	s.play(s.Enter(spec, now))
	s.play(s.Start(now))
	s.Started()
	return s.play(s.Leave(outcome))
}

// in returns an attempt that has come to a phase.
func in(phase machine.Phase) *script {
	s := newScript(nil)
	if phase == machine.Collecting {
		s = in(machine.Undoing)
		s.End(machine.Exit{Now: now, HasClaim: true})
		s = newScript(s.Final().Record)
	}
	if phase > machine.Claimed {
		s.Begin()
	}
	if phase >= machine.Forward {
		s.play(s.Adopt(checkout, nil))
	}
	switch phase {
	case machine.StartingOver:
		s.StartOver()
	case machine.Undoing:
		s.run(declare("charge", record.HasUndo).StepSpec, done)
		s.play(s.Returned("", abort, nil, now))
	case machine.Answering:
		s.Returned("true", nil, nil, now)
	case machine.Ended:
		s.End(machine.Exit{Now: now})
	}
	s.writes = nil
	return s
}

func TestEveryPhaseAndEvent(t *testing.T) {
	// A cell has the writes, the action, and the next phase if that is another. "no" is a Return with an error.
	const no, failed, aborted = "no", "no Answering", "aborted Answering"
	type row = [machine.Ended + 1]string
	nowhere := row{no, no, no, no, no, no, no, no}
	for name, c := range map[string]struct {
		event func(*script) machine.Next
		want  row // Claimed, Working, StartingOver, Forward, Collecting, Undoing, Answering, Ended
	}{
		"Begin": {
			(*script).Begin,
			row{"Return Working", no, no, no, no, no, no, no},
		},
		"StartOver": {
			(*script).StartOver,
			row{no, "Return StartingOver", "Return", no, no, no, no, no},
		},
		"Enter a new step": {
			func(s *script) machine.Next { return s.Enter(declare("ship", record.Stands).StepSpec, now) },
			row{no, "Start", no, "Start", no, "Start", no, no},
		},
		"Enter an added step": {
			func(s *script) machine.Next { return s.Enter(declare("ship", record.Stands, added).StepSpec, now) },
			row{no, "Start", no, "Start", "Skip", "Start", no, no},
		},
		"Enter the step that has an undo": {
			func(s *script) machine.Next { return s.Enter(declare("charge", record.HasUndo).StepSpec, now) },
			row{no, no, no, "Start", "Replay", no, no, no},
		},
		"a whole step": {
			func(s *script) machine.Next { return s.run(declare("ship", record.Stands).StepSpec, done) },
			row{no, "save save Return", no, "save save Return", no, "save save Return", no, no},
		},
		"a whole step in a transaction": {
			func(s *script) machine.Next { return s.run(declare("ship", record.Stands, inTx).StepSpec, done) },
			row{no, "commit Return", no, "commit Return", no, "commit Return", no, no},
		},
		"Start without a step":    {func(s *script) machine.Next { return s.Start(now) }, nowhere},
		"Started without a step":  {(*script).Started, nowhere},
		"Leave without a step":    {func(s *script) machine.Next { return s.Leave(done) }, nowhere},
		"Written without a write": {func(s *script) machine.Next { return s.Written(nil) }, nowhere},
		"RunJob out of turn":      {(*script).RunJob, nowhere},
		"Adopt": {
			func(s *script) machine.Next { return s.Adopt(checkout, nil) },
			row{no, "schedule replace schedule CallJob Forward", no, no, no, no, no, no},
		},
		"Returned a result": {
			func(s *script) machine.Next { return s.Returned("true", nil, nil, now) },
			row{no, no, no, "Return Answering", failed, no, no, no},
		},
		"Returned an error": {
			func(s *script) machine.Next { return s.Returned("", errBusy, nil, now) },
			row{no, no, no, failed, failed, no, no, no},
		},
		"Returned Abort": {
			func(s *script) machine.Next { return s.Returned("", abort, nil, now) },
			row{no, no, no, "replace " + aborted, failed, no, no, no},
		},
		"Returned Abort in a shutdown": {
			func(s *script) machine.Next { return s.Returned("", abort, errNoAnswer, now) },
			row{no, no, no, failed, failed, no, no, no},
		},
		"Panicked": {
			func(s *script) machine.Next { return s.Panicked(errBusy) },
			row{no, no, no, failed, failed, failed, no, no},
		},
		"Undone": {
			func(s *script) machine.Next { return s.Undone(nil) },
			row{no, no, no, no, no, aborted, no, no},
		},
		"Undone with an error": {
			func(s *script) machine.Next { return s.Undone(errBusy) },
			row{no, no, no, no, no, failed, no, no},
		},
		"End": {
			func(s *script) machine.Next { return s.End(machine.Exit{Now: now}) },
			row{"Return Ended", "Return Ended", "Return Ended", "Return Ended", "Return Ended", "Return Ended", "Return Ended", no},
		},
	} {
		for phase, want := range c.want {
			s := in(machine.Phase(phase))
			require.Equal(t, phaseNames[phase], phaseNames[s.Phase()])
			next := s.play(c.event(s))
			got := append(s.writes, actionNames[next.Do])
			if errors.Is(next.Err, record.ErrAborted) {
				got[len(got)-1] = "aborted"
			} else if next.Err != nil {
				got[len(got)-1] = no
			}
			if s.Phase() != machine.Phase(phase) {
				got = append(got, phaseNames[s.Phase()])
			}
			assert.Equal(t, want, strings.Join(got, " "), "%s in %s", name, phaseNames[phase])
		}
	}
}

func TestEveryVerdictAfterEveryStep(t *testing.T) {
	failure := func(verdict record.Verdict) *machine.Outcome {
		return &machine.Outcome{Ending: record.Ending{Verdict: verdict, Err: errBusy, Failure: "busy"}}
	}
	// A cell has the state that the record is left in, and "!" if the answer must be held back.
	for name, c := range map[string]struct {
		outcome *machine.Outcome
		want    [4]string // for the verdicts InDoubt, Done, Rejected and NotStarted
	}{
		"no step":     {nil, [4]string{"", "d", "x", ""}},
		"a result":    {&done, [4]string{"i", "d", "x", "i"}},
		"a rejection": {failure(record.VerdictRejected), [4]string{"f", "d", "x", "f"}},
		"turned away": {failure(record.VerdictNotStarted), [4]string{"f", "d", "x", "f"}},
		"in doubt":    {failure(record.VerdictInDoubt), [4]string{"u", "u!", "u!", "u!"}},
	} {
		for verdict, want := range c.want {
			s, got := in(machine.Working), ""
			if c.outcome != nil {
				s.run(declare("charge", record.Stands).StepSpec, *c.outcome)
			}
			s.End(machine.Exit{Ending: record.Ending{Verdict: record.Verdict(verdict)}, Now: now, HasClaim: true})
			if left := s.Final().Record; left != nil {
				got = string(left.State)
			}
			if errors.Is(s.Final().Err, record.ErrOutcomeUnknown) {
				got += "!"
			}
			assert.Equal(t, want, got, "verdict %d after %s", verdict, name)
		}
	}
}

func TestAnAbortedJobStopsAfterItsLastEffect(t *testing.T) {
	s := in(machine.Collecting)
	s.Enter(declare("charge", record.HasUndo).StepSpec, now)
	s.Leave(machine.Outcome{Ending: record.Ending{Verdict: record.NoVerdict}})
	assert.ErrorIs(t, s.Enter(declare("ship", record.HasUndo).StepSpec, now).Err, record.ErrAborted)
}
