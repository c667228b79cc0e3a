package simulation_test

import (
	"context"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
)

// ledger is what has really happened to a job, and what has been said of it. A step's receipt is its provider key.
type ledger struct {
	standing map[string]effect // by name, of the steps that have happened and are not undone
	rejected map[string]bool   // by provider key, as are the next two: the store has had its rejection
	spent    map[string]bool   // it has started, and the application has not said that it may again
	inside   map[string]int

	card              string // of the stored job
	accepted, aborted map[string]bool
	done              bool
	settled           bool // an operator has vouched for it, or is about to
	calls, refusals   int
}

type effect struct{ card, receipt string }

// undoable has the steps with an undo, in order.
var undoable = []string{"order", "charge", "points"}

func newLedger() ledger {
	return ledger{
		standing: map[string]effect{}, rejected: map[string]bool{}, spent: map[string]bool{},
		inside: map[string]int{}, accepted: map[string]bool{}, aborted: map[string]bool{},
	}
}

func (f *fleet) happen(name string, e effect) {
	_, twice := f.standing[name]
	f.require(!twice, "an effect happens twice: "+name)
	if !f.mayStand(name) {
		f.require(!f.aborted[e.card], "an effect follows the end of an aborted job: "+name)
		f.standing[name] = e
	}
}

func (f *fleet) mayStand(name string) bool {
	return !slices.Contains(undoable, name) && (name != "ship" || !f.shipIsFinal)
}

func (f *fleet) takeBack(name, receipt string) {
	f.require(f.standing[name].receipt == receipt, "an undo happens twice, or without its effect: "+name)
	f.require(!f.done, "a job is both done and undone")
	delete(f.standing, name)
	for _, later := range undoable[slices.Index(undoable, name):] {
		f.require(f.standing[later].receipt == "" || f.deploy.kind != "none" || later == f.independent, "undos do not run last first")
		if f.standing[later].receipt != "" && later == f.independent {
			f.reached["undos that passed an Independent one"]++
		}
	}
	f.reached["undos"]++
}

// checkDone is for whenever the store or a caller has it that the job is done.
func (f *fleet) checkDone(card string) {
	f.done = true
	f.require(!f.aborted[card], "a job is both done and undone")
	for _, name := range undoable {
		f.require(f.standing[name].card == card || name == f.deploy.removed || f.settled, "a job is done without an effect: "+name)
	}
}

// checkUndone leaves out a step that a deploy has removed, which is the operator's to undo.
func (f *fleet) checkUndone(card string) {
	for _, name := range undoable {
		f.require(f.standing[name].card != card || name == f.deploy.removed, "an effect is left standing: "+name)
	}
}

func (f *fleet) checkAborted(card string) {
	f.checkUndone(card)
	f.aborted[card] = !f.inRequest // a route may run a refused request again
}

func (f *fleet) stored() *record.Record {
	if found, err := f.memory.Read(context.Background(), f.id); err == nil {
		return found
	}
	return &record.Record{State: record.Free}
}

// audit follows every call to the store.
func (f *fleet) audit() {
	found := f.stored()
	job := found.Job
	for _, step := range found.Steps {
		if step.Rejected {
			f.rejected[found.Provider.StepKey(f.id, step)] = true
		}
	}
	if job != nil && job.Abort != nil {
		_, shipped := f.standing["ship"]
		f.require(!f.done, "a job is both done and undone")
		f.require(!shipped || !strings.Contains(job.Abort.Cause.Text, "cancelled"), "a job is cancelled after a step that must stand")
	}
	switch {
	case found.HasOpenJob():
		f.card = strings.Trim(job.Input, `"`)
		return
	case f.card == "", f.done:
	case found.State == record.Done, job != nil && job.Abort == nil:
		f.checkDone(f.card)
	case job != nil, f.inRequest:
		f.checkAborted(f.card)
	}
	if f.inRequest {
		clear(f.accepted)
	}
}
