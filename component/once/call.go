package once

import (
	"context"
	"errors"
	"fmt"

	"github.com/ginonce/ginonce/internal/record"
)

// call is one call of Do or Step.
type call[T any] struct {
	fn     func(context.Context) (T, error)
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

var errExited = errors.New("the function's goroutine exited")

func failed(effect record.Verdict, err error) record.Ending {
	return record.Ending{Verdict: effect, Failure: err.Error(), Err: err, Certain: effect == record.VerdictRejected, RetryAfter: record.RetryAfterOf(err)}
}

// perform looks up, runs and finishes. It returns how the attempt ended, and what Finish has returned.
func (c *call[T]) perform(a attempt) (ending record.Ending, err error) {
	ending = failed(record.NoVerdict, errExited)
	defer func() {
		if panicked := recover(); panicked != nil {
			ending = failed(ending.Verdict, fmt.Errorf("panic: %v", panicked))
			defer panic(panicked)
		}
		err = a.Finish(ending)
	}()

	if ctx := a.LookUp(); ctx != nil {
		result, found, err := c.lookUp(ctx)
		switch err = record.Usable(err); {
		case record.VerdictOf(err) == record.VerdictRejected:
			return failed(record.VerdictRejected, err), nil
		case err != nil:
			ending = failed(record.NoVerdict, a.Inconclusive(err))
			ending.RetryAfter = record.RetryAfterOf(err)
			return ending, nil
		case found:
			c.result, c.recovered = result, true
			return c.happened(), nil
		}
	}

	ctx, err := a.Start()
	if err != nil {
		return failed(record.NoVerdict, err), nil
	}
	ending.Verdict = record.VerdictInDoubt
	if c.result, err = c.fn(ctx); err != nil {
		err = record.Usable(err)
		return failed(record.VerdictOf(err), err), nil
	}
	return c.happened(), nil
}

// happened has no result for a result that JSON cannot hold. The work is done all the same, and not even
// RerunOnFailure may repeat it. A step's result passes through JSON, so that every run gets the same.
func (c *call[T]) happened() record.Ending {
	ending := record.Ending{Verdict: record.VerdictDone}
	if ending.Result, ending.Err = encode(c.result); c.isStep && ending.Err == nil {
		c.result, ending.Err = decode[T](ending.Result)
	}
	return ending
}
