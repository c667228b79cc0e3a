package machine_test

import (
	"errors"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/record"
)

const window, retryAfter = 1000 * time.Hour, time.Hour

// step is a step of the job's code, and the effect that it has. Its undo is of the same sort.
type step struct {
	machine.StepSpec
	effect   string
	heedsKey bool // its provider gives a key its first answer again
}

func declare(name string, undo record.UndoKind, adjust ...func(*step)) step {
	s := step{StepSpec: machine.StepSpec{Name: name, StoredName: name, Undo: undo}, effect: name}
	return s.with(adjust...)
}

func (s step) with(adjust ...func(*step)) step {
	for _, f := range adjust {
		f(&s)
	}
	return s
}

func inTx(s *step)                { s.InTx = true }
func added(s *step)               { s.Added = true }
func readOnly(s *step)            { s.ReadOnly = true }
func undoesIndependently(s *step) { s.IndependentUndo = true }
func looksUp(s *step)             { s.Recovers, s.heedsKey = true, true }
func reruns(s *step)              { s.Reruns, s.RerunWindow, s.heedsKey = true, new(window), true }

func named(name, stored string) func(*step) {
	return func(s *step) { s.Name, s.StoredName = name, stored }
}

// policy is what a job's code does with a step's error.
type policy int

const (
	abortsOnRejection policy = iota
	passesOn
	abortsOnAnything // and may abort before its first step, too
	ignores
	fallsBack       // its last step runs only if the one before has failed
	waitsOnAnything // but for a rejection
)

// scenario has code from before and after a deploy. Any attempt may have either. Once the faults stop, attempts take turns at the cures.
type scenario struct {
	name         string
	policy       policy
	codes, cures [][]step
	// waits means that a call which is turned away says RetryAfter, that wakes come, and that steps hang past their time limit.
	waits bool
}

func scenarios() []*scenario {
	reserve := declare("reserve", record.HasUndo, inTx)
	charge := declare("charge", record.HasUndo, looksUp, reruns)
	ship := declare("ship", record.HasUndo)
	mail := declare("mail", record.MayStand, reruns)
	screen := declare("screen", record.MayStand)
	usual, mailing := []step{reserve, charge, ship}, []step{reserve, charge, mail}

	steady := func(name string, p policy, code ...step) *scenario {
		return &scenario{name: name, policy: p, codes: [][]step{code}, cures: [][]step{code}}
	}
	waiting := func(name string, p policy, code ...step) *scenario {
		s := steady(name, p, code...)
		s.waits = true
		return s
	}
	deploy := func(name string, old, changed []step, cures ...[]step) *scenario {
		return &scenario{name: name, policy: abortsOnRejection, codes: [][]step{old, changed}, cures: cures}
	}
	instead := func(s step) []step { return []step{reserve, s, ship} }
	ahead := func(s step) []step { return []step{s, charge, ship} }
	renamed, formerly := instead(charge.with(named("pay", "pay"))), instead(charge.with(named("pay", "charge")))
	swapped := func(code []step) []step { return []step{code[0], code[2], code[1]} }
	return []*scenario{
		waiting("it waits for the bank", abortsOnRejection, reserve, charge.with(undoesIndependently), declare("paid", record.MayStand, readOnly)),
		waiting("it waits on anything", waitsOnAnything, reserve, ship.with(undoesIndependently)),
		steady("a checkout", abortsOnRejection, usual...),
		steady("it passes errors on", passesOn, charge, reserve, mail),
		steady("it aborts on anything", abortsOnAnything, mailing...),
		steady("it ignores errors", ignores, usual...),
		steady("a step stands", abortsOnRejection, reserve, charge, declare("ship", record.Stands)),
		steady("a look-up alone", abortsOnRejection, instead(declare("charge", record.HasUndo, looksUp))...),
		steady("a second provider", fallsBack, reserve, charge, charge.with(named("second", "second"))),
		deploy("a rename", usual, renamed, usual, renamed),
		deploy("a rename with Formerly", usual, formerly, formerly),
		deploy("a new step", usual[1:], ahead(screen), ahead(screen.with(added))),
		deploy("an added step", usual[1:], ahead(screen.with(added)), ahead(screen.with(added))),
		deploy("a read-only step", usual[1:], ahead(screen.with(readOnly)), ahead(screen.with(readOnly))),
		deploy("a removed step", usual, usual[1:], usual, usual[1:]),
		deploy("a removed undo", usual, instead(charge.with(func(s *step) { s.Undo = record.Stands })), usual),
		deploy("a new order", usual, swapped(usual), usual, swapped(usual)),
		deploy("a new order with NoUndo", mailing, swapped(mailing), mailing, swapped(mailing)),
	}
}

// run is the job's function.
func (s *scenario) run(code []step, c *choices, call func(step) error) error {
	if s.policy == abortsOnAnything && c.choose("the job", "begins", "aborts at once") != "begins" {
		return &record.AbortMark{Cause: errors.New("it gave up")}
	}
	for i, step := range code {
		switch err := call(step); {
		case s.policy == fallsBack && i == len(code)-2:
			if err == nil {
				return nil
			}
		case err == nil, s.policy == ignores:
		case s.policy == abortsOnAnything, s.policy != passesOn && errors.Is(err, errDeclined):
			return &record.AbortMark{Cause: err}
		case s.policy == waitsOnAnything:
			return record.MarkRetryAfter(retryAfter, err)
		default:
			return err
		}
	}
	return nil
}

// stepStoredAs finds a step in any of the scenario's code.
func (s *scenario) stepStoredAs(name string) step {
	all := slices.Concat(s.codes...)
	return all[slices.IndexFunc(all, func(s step) bool { return s.StoredName == name })]
}
