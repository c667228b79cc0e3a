package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/ginonce/ginonce/internal/record"
)

// A step in a transaction stores no start, since it leaves nothing unless it commits. If the
// database says that writes did last without it, the step is stored as begun after all.

// stepTx is the open transaction of the step under way.
type stepTx struct {
	record.Tx
	begun record.Step
}

func (s *stepper) beginTx(ctx context.Context, isolation int, begun record.Step) (record.Tx, error) {
	tx, err := s.begin(ctx, isolation)
	if err != nil {
		return nil, err
	}
	if tx, ok := tx.(record.StepTx); ok {
		tx.BeginStep(begun)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.run.over.Load() {
		_ = tx.Rollback() // nothing has run in it
		return nil, errWorkEnded
	}
	s.tx, s.changed = &stepTx{endedBy(s.claim, tx, begun.Name), begun}, true
	return tx, nil
}

// commit stores a finished step with its transaction.
func (s *stepper) commit(step record.Step) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	tx := s.tx
	if tx == nil {
		return errWorkEnded
	}
	s.tx = nil
	step.Serial++
	err := tx.Commit(nil, &step)
	switch {
	case err == nil:
		s.put(step)
	case errors.Is(err, record.ErrCommittedApart):
		tx.begun.Serial = step.Serial
		return s.leaveInDoubt(tx.begun, s.reportApart(err, ""))
	}
	return err
}

// rollBack ends the transaction of a step that has failed, if one is open. An error means that the step is in doubt.
func (s *stepper) rollBack(failure string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rollBackLocked(failure)
}

func (s *stepper) rollBackLocked(failure string) error {
	tx := s.tx
	if tx == nil {
		return nil
	}
	s.tx = nil
	if err := tx.Rollback(); err != nil {
		return s.leaveInDoubt(tx.begun, s.reportApart(err, failure))
	}
	return nil
}

func (s *stepper) leaveInDoubt(begun record.Step, failure error) error {
	begun.Result = record.FailureText(failure.Error())
	_ = s.saveLocked(&begun) // if this fails, the attempt's ending stores it
	return fmt.Errorf("%w: %w", record.ErrOutcomeUnknown, failure)
}
