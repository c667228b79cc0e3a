package engine

import (
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
)

// stragglerTime is what the rest get once a majority has answered. One of them may know of a failover.
const stragglerTime = 200 * time.Millisecond

// askAll asks all at once. It returns the answers that came before ctx ended, or soon
// after there were enough, and one of the failures. A nil enough waits for all.
func askAll[Who, Answer any](ctx context.Context, all []Who,
	ask func(context.Context, Who) (Answer, error), enough func([]Answer) bool,
) (answers []Answer, failure error) {
	type result struct {
		answer Answer
		err    error
	}
	results := make(chan result, len(all))
	for _, who := range all {
		go func() {
			answer, err := ask(ctx, who)
			results <- result{answer, err}
		}()
	}
	var stragglers <-chan time.Time
	for range all {
		if stragglers == nil && enough != nil && enough(answers) {
			stragglers = time.After(stragglerTime)
		}
		select {
		case r := <-results:
			if r.err == nil {
				answers = append(answers, r.answer)
			} else {
				failure = r.err
			}
		case <-stragglers:
			return answers, failure
		case <-ctx.Done():
			return answers, errors.Join(failure, errors.New("no answer in time"))
		}
	}
	return answers, failure
}

// within returns what ask does, or fails after the timeout even if ask goes on, as a wrapped client may.
func within[T any](caller context.Context, s *Store, ask func(context.Context) (T, error)) (answer T, err error) {
	if s.life.Err() != nil {
		return answer, outage.ErrClosed
	}
	ctx, cancel := context.WithTimeout(caller, s.config.Timeout)
	defer cancel()
	answers, err := askAll(ctx, []*Store{s}, func(ctx context.Context, _ *Store) (T, error) { return ask(ctx) }, nil)
	switch {
	case err == nil:
		return answers[0], nil
	case caller.Err() != nil:
		return answer, interrupted(caller)
	}
	return answer, unavailable(err)
}

// pause reports whether d passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
