package once

import (
	"context"
	"errors"
	"fmt"

	"github.com/ginonce/ginonce/internal/record"
)

// call is one call of Do or Step.
type call[T any] struct {
	work   record.Work
	job    func(context.Context) (T, error)
	lookUp func(context.Context) (T, bool, error)
	isStep bool

	result    T
	recovered bool // the look-up has found the result
}

// attempt is a runner.Attempt or a runner.StepAttempt.
type attempt interface {
	LookUp() context.Context
	Inconclusive(cause error) error
	Start() (context.Context, error)
	Finish(record.Ending) error
}

var errExited = errors.New("the job's goroutine exited")

func failed(effect record.Effect, err error) record.Ending {
	return record.Ending{Effect: effect, Failure: err.Error(), Err: err, Certain: effect == record.Declined}
}

// perform looks up, runs and finishes. It returns how the attempt ended, and what Finish has returned.
func (c *call[T]) perform(a attempt) (ending record.Ending, err error) {
	ending = failed(record.Untried, errExited)
	defer func() {
		if panicked := recover(); panicked != nil {
			ending = failed(ending.Effect, fmt.Errorf("panic: %v", panicked))
			defer panic(panicked)
		}
		err = a.Finish(ending)
	}()

	if ctx := a.LookUp(); ctx != nil {
		result, found, err := c.lookUp(ctx)
		switch err = record.Usable(err); {
		case record.EffectOf(err) == record.Declined:
			return failed(record.Declined, err), nil
		case err != nil:
			return failed(record.Untried, a.Inconclusive(err)), nil
		case found:
			c.result, c.recovered = result, true
			return c.happened(), nil
		}
	}

	ctx, err := a.Start()
	if err != nil {
		return failed(record.Untried, err), nil
	}
	ending.Effect = record.Unknown
	if c.result, err = c.job(ctx); err != nil {
		err = record.Usable(err)
		return failed(record.EffectOf(err), err), nil
	}
	return c.happened(), nil
}

// happened has no payload for a result that JSON cannot hold. The work is done all the same, and not even
// RerunOnFailure may repeat it. A step's result passes through JSON, so that every run gets the same.
func (c *call[T]) happened() record.Ending {
	ending := record.Ending{Effect: record.Happened}
	if ending.Payload, ending.Err = encode(c.result); c.isStep && ending.Err == nil {
		c.result, ending.Err = decode[T](ending.Payload)
	}
	return ending
}
