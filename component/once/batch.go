package once

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

const maxBatchKeys = 10_000

// DoBatch is [Do] for up to 10,000 keys at a time. It calls fn once, with the keys that are not done,
// without repeats and in their order; not at all if there are none. A key that is running elsewhere or
// is in doubt is left out, and stops no other.
//
// It needs [InTx], with which the keys commit with the function's writes or not at all, or else [RerunWithin] or
// [RerunOnFailure].
// It does not take [InSteps]. Any other option holds for each key. [WithWait] waits after
// the function, for the keys that were running elsewhere. If that run fails, they keep [ErrInProgress]: call again.
//
// The error is nil if every key is done. Otherwise it is a [*BatchError], in which each fresh key has
// the function's error, if that failed. Only a call that is refused outright, as for its options, has another.
//
// Each key has the record that Do would give it, without a result: Do finds it done, and
// returns [ErrResultUnreadable]. The function has no [ProviderKey].
func DoBatch(ctx context.Context, store Store, keys []string, fn func(ctx context.Context, fresh []string) error, opts ...Option) error {
	var terms options
	called := time.Now()
	records, err := configureBatch(&terms, store, keys, opts)
	if err != nil {
		return err
	}
	if fn == nil {
		return errors.New("once: the function is nil")
	}
	if len(keys) == 0 {
		return nil
	}

	e := event.Event{Kind: event.KindJob, Outcome: "failed", Label: terms.Label} // if fn panics, too
	ctx, span := records.Start(ctx, event.KindJob, terms.Label)
	defer func() {
		e.Duration = time.Since(called)
		span.End(e)
	}()
	batch, err := records.BeginBatch(ctx, &terms.Work, distinct(keys))
	e.Waited = time.Since(called)
	if err != nil {
		e.Outcome = runner.OutcomeOf(err, "")
		return fmt.Errorf("once: the work was not started: %w", err)
	}

	fresh := batch.Fresh()
	var failure error
	if len(fresh) > 0 {
		e.Outcome, failure = runBatch(ctx, batch, &terms.Work, fn)
	}
	if failure == nil {
		batch.AwaitOthers(ctx)
	}
	notDone := batch.Refusals()
	if failure != nil {
		for _, key := range fresh {
			notDone[key] = cmp.Or(notDone[key], failure)
		}
	}
	if len(notDone) > 0 {
		err = &BatchError{Keys: notDone}
	}
	if len(fresh) == 0 {
		e.Outcome = runner.OutcomeOf(err, "replayed")
	}
	return err
}

// runBatch returns the outcome for the event, and why the fresh keys are not done.
func runBatch(ctx context.Context, batch *runner.Batch, terms *record.Work, fn func(context.Context, []string) error) (outcome string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	batch.Bind(ctx, cancel)
	c := &call[struct{}]{fn: func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx, batch.Fresh()) }}
	switch ending, _ := c.perform(batchAttempt{batch}); { // each key has its own error
	case ending.Verdict == record.NoVerdict:
		return runner.OutcomeOf(ending.Err, ""), ending.Err
	case ending.Err != nil:
		return "failed", ownFailure(terms, ending)
	}
	err = batch.Refusals()[batch.Fresh()[0]] // a commit fails for all or none
	return runner.OutcomeOf(err, "ran"), err
}

// batchAttempt is an attempt that has no look-up.
type batchAttempt struct{ *runner.Batch }

func (batchAttempt) LookUp() context.Context        { return nil }
func (batchAttempt) Inconclusive(cause error) error { return cause }

// configureBatch is configure for each key. It leaves the terms without an ID.
func configureBatch(terms *options, store Store, keys []string, opts []Option) (*runner.Store, error) {
	if len(keys) > maxBatchKeys {
		return nil, fmt.Errorf("once: DoBatch has %d keys, and takes up to %d", len(keys), maxBatchKeys)
	}
	records, err := configure(terms, store, "any key", opts)
	switch terms.ID = ""; {
	case terms.InSteps:
		return nil, errors.New("once: InSteps: a batch has no steps")
	case err != nil:
		return nil, err
	case !terms.InTx && !terms.Reruns:
		return nil, errors.New("once: DoBatch needs InTx or RerunOnFailure, or one crash would leave every key in doubt")
	}
	for i, key := range keys {
		if _, err := recordsFor(store, key, maxKeyBytes); err != nil {
			return nil, fmt.Errorf("%w, at index %d", err, i)
		}
	}
	return records, nil
}

func distinct(keys []string) []string {
	seen := make(map[string]bool, len(keys))
	return slices.DeleteFunc(slices.Clone(keys), func(key string) (repeated bool) {
		repeated, seen[key] = seen[key], true
		return repeated
	})
}

// BatchError has the keys of a [DoBatch] that are not done. All its other keys are.
type BatchError struct {
	// Keys has, for each, the error that [Do] would return.
	Keys map[string]error
}

// Error names one of the keys.
func (e *BatchError) Error() string {
	if len(e.Keys) == 0 {
		return "once: every key of the batch is done"
	}
	first := slices.Min(slices.Collect(maps.Keys(e.Keys)))
	return fmt.Sprintf("once: the batch has %d key(s) that are not done, such as %.80q: %v", len(e.Keys), first, e.Keys[first])
}

// Unwrap returns the errors, ordered by their keys.
func (e *BatchError) Unwrap() []error {
	errs := make([]error, 0, len(e.Keys))
	for _, key := range slices.Sorted(maps.Keys(e.Keys)) {
		errs = append(errs, e.Keys[key])
	}
	return errs
}
