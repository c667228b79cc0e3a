package engine

import (
	"context"
	"errors"
	"time"
)

const (
	// lostTouch is how long a Sentinel or Cluster node may wait for a primary's reply and still vouch for it.
	lostTouch = 3 * time.Second
	// stragglerTime is what the rest get once a majority has answered. One of them may know of a failover.
	stragglerTime = 200 * time.Millisecond
)

// address is the namer of a server that is simply dialled. The dial itself is its word.
type address struct{}

func (address) locate(context.Context) error                 { return nil }
func (address) replicas(context.Context, *link) (int, error) { return 0, nil }
func (address) confirm(context.Context, time.Time) error     { return nil }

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
