package machine

import (
	"cmp"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// Start is the event that the step under way is to run, and that the attempt has its lease. It answers Call, CallInTx,
// Start once more, or else Return with an error, which the runner gives to Leave.
func (a *Attempt) Start(now time.Time) Next {
	c := a.call
	if a.phase == Ended || c == nil || c.stage != entered {
		return a.outOfOrder()
	}
	var deadline time.Time
	// Rule: no rerun starts once the provider may have forgotten its key.
	if c.inDoubt {
		var err error
		if deadline, err = a.rerunDeadline(now); err != nil {
			return refuse(err)
		}
	}
	// Rule: the steps that a new one passes are marked first.
	if step, found := a.toBypass(); found {
		step.Bypassed = true
		return a.save(&step, func(err error) Next {
			if err != nil {
				return refuse(err)
			}
			return Next{Do: Start, Step: c.step}
		})
	}
	return a.storeStart(now, deadline)
}

func (a *Attempt) storeStart(now, deadline time.Time) Next {
	c := a.call
	c.stage, c.step.Bypassed = starting, false
	c.begun = c.step
	c.begun.State, c.begun.Result, c.begun.Resumable, c.begun.Host = record.StepBegun, "", c.spec.SettlesDoubt(), ""
	c.begun.Call = record.Call{Began: c.entered}
	if !c.inDoubt { // a provider's memory of the key runs from the first call
		c.begun.Began = now.Truncate(time.Millisecond)
	}
	switch {
	case c.spec.InTx: // it leaves nothing unless it commits
		return Next{Do: CallInTx, Step: c.begun, Deadline: deadline}
	// Rule: a step's start is stored before it can have its effect.
	case !c.spec.ReadOnly:
		return a.save(&c.begun, func(err error) Next {
			if err != nil {
				return refuse(err)
			}
			return Next{Do: Call, Step: c.begun, Deadline: deadline}
		})
	}
	return Next{Do: Call, Step: c.begun, Deadline: deadline}
}

// Started is the event that the step's function is about to be called. After an error it must not be.
func (a *Attempt) Started() Next {
	c := a.call
	if a.phase == Ended || c == nil || c.stage != starting {
		return a.outOfOrder()
	}
	c.stage, a.changed = calling, a.changed || c.spec.InTx
	c.step.Serial = c.begun.Serial
	return Next{}
}

// rerunDeadline is that of the step under way, which is in doubt. Past the deadline, the step needs an operator.
func (a *Attempt) rerunDeadline(now time.Time) (time.Time, error) {
	c := a.call
	deadline, err := c.spec.RerunDeadline(cmp.Or(c.step.Began, a.running.Started), now)
	// Rule: an operator is told of a step that no retry will run again.
	if err != nil {
		c.step.Resumable = false
		a.steps.put(c.step)
	}
	return deadline, err
}
