package machine

import (
	"errors"
	"fmt"

	"github.com/ginonce/ginonce/internal/record"
)

// A step in a transaction stores no start, since it leaves nothing unless it commits. If the database says that some
// of its writes did last without it, the step is stored as begun after all.

func (a *Attempt) commitStep(step record.Step) Next {
	step.Serial++
	a.call.stage = txEnding
	return a.write(Write{Kind: CommitStep, Step: step}, func(err error) Next {
		switch {
		case errors.Is(err, record.ErrCommittedApart):
			a.call.begun.Serial = step.Serial
			return a.leaveInDoubt(a.reportEscapedWrites(err, ""))
		// Rule: a step whose commit has failed is not done.
		case err != nil:
			return a.stopAtStep(err, byOther)
		}
		a.steps.put(step)
		return a.goOn(step.Result)
	})
}

// rollBackStep ends the transaction of a step that has failed, if one is open. It goes on with then, unless the
// rollback fails and leaves the step in doubt.
func (a *Attempt) rollBackStep(failure string, then func() Next) Next {
	if !a.call.hasOpenTx() {
		return then()
	}
	a.call.stage = txEnding
	return a.write(Write{Kind: RollBackStep}, func(err error) Next {
		if err != nil {
			return a.leaveInDoubt(a.reportEscapedWrites(err, failure))
		}
		return then()
	})
}

func (a *Attempt) leaveInDoubt(failure error) Next {
	begun := a.call.begun
	begun.Result = record.FailureText(failure.Error())
	return a.save(&begun, func(error) Next { // if the write has failed, the attempt's ending stores the step
		return a.stopAtStep(fmt.Errorf("%w: %w", record.ErrOutcomeUnknown, failure), byOther)
	})
}

// reportEscapedWrites takes a transaction's ErrCommittedApart, and returns the failure to store. That failure wraps neither an
// outage nor the work's own error, since callers take those to mean that nothing happened.
func (a *Attempt) reportEscapedWrites(cause error, failure string) error {
	a.report("writes escaped their transaction", "error", cause)
	if failure == "" {
		return record.ErrCommittedApart
	}
	return fmt.Errorf("%w: %s", record.ErrCommittedApart, failure)
}
