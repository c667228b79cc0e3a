package once

import (
	"context"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/runner"
)

// Watch looks at the given interval for work that was left unfinished, with no client's retry:
// in doubt, interrupted or unreadable. It logs and counts each record once, but a round logs only three
// jobs of a name, and how many more there are. It returns when ctx ends or the store is closed, and goes on through outages.
// Every server may run it.
//
// It reports a [Job] only if that waits for an operator, has returned a rejection after an effect, has failed five
// times or died twice, is an hour old apart from planned waits, or has returned [RetryAfter] for seven days with no
// step finished. It also reports a name whose jobs are a minute late while no worker takes any.
//
// reconcile may be nil. It gets each record that is not running in each round until that is settled,
// on one server at a time, and up to 16 records at once. Its error or panic is logged. Its context ends
// after the interval or a minute, whichever is longer, or when Watch is to return; Watch waits for it. With
// that context, settling or forgetting the record fails with [ErrChanged] if it has changed since it was read.
func Watch(ctx context.Context, store Store, every time.Duration, reconcile func(context.Context, Record) error) error {
	records := runner.Of(store)
	switch {
	case records == nil:
		return errNilStore
	case every <= 0:
		return fmt.Errorf("once: Watch: the interval %v is not positive", every)
	case reconcile == nil:
		return operator.On(records).Watch(ctx, every, nil)
	}
	return operator.On(records).Watch(ctx, every, func(ctx context.Context, e operator.Entry) error { return reconcile(ctx, describe(e.ID, e.Record)) })
}
