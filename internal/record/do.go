package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/wait"
)

// maxTakeovers bounds how often one call loses a record to a rival and looks again.
const maxTakeovers = 3

// overloadPause is how long a waiter leaves an overloaded store alone.
const overloadPause = 100 * time.Millisecond

// Outcome is what Do did. One of its fields is set.
type Outcome struct {
	Found     *Record  // the work had ended before, perhaps in doubt, and this is its record
	Recovered bool     // the look-up found how an earlier attempt ended
	Ran       *Attempt // the work ran
}

// Do has p perform w, unless w's record says that it was begun before: claim, recover, run, finish.
// It fails with ErrInProgress, ErrMismatch, ErrCorrupt, ErrInTransaction, an outage or ctx's error,
// with ErrOutcomeUnknown if a look-up was inconclusive, or as Attempt.Finish does.
func (s *Store) Do(ctx context.Context, w *Work, p Performer) (Outcome, error) {
	if RunOf(ctx).Tx() != nil {
		return Outcome{}, ErrInTransaction
	}
	w.mixSeed(s.namespace)
	if err := s.chooseID(ctx, w); err != nil {
		return Outcome{}, err
	}
	// Claim. Without the record there is nothing to run: this is a replay or a refusal.
	attempt, found, err := s.claimOrWait(ctx, w)
	if attempt == nil {
		return Outcome{Found: found}, err
	}
	return attempt.perform(ctx, p)
}

// DoUnrecorded runs work that has no record, with its transaction or steps.
func (s *Store) DoUnrecorded(ctx context.Context, w *Work, p Performer) (Outcome, error) {
	if RunOf(ctx).Tx() != nil {
		return Outcome{}, ErrInTransaction
	}
	return (&Attempt{store: s, work: w}).perform(ctx, p)
}

func (a *Attempt) perform(ctx context.Context, p Performer) (outcome Outcome, err error) {
	ctx, cancel := p.Begin(ctx)
	defer cancel(nil)
	ctx = a.bind(ctx, cancel)

	// Finish comes last, even after a panic. Until more is known, it leaves things as they were.
	ending := &a.ending
	ending.Effect = Untried
	defer func() {
		if !ending.Postponed {
			err = cmp.Or(a.Finish(*ending), err)
		}
	}()

	// Work that began on an ended context would fail, and be in doubt for nothing.
	if err := ended(ctx); err != nil {
		return Outcome{}, err
	}

	// Recover. The work runs again only if the look-up is sure that it has not happened.
	if a.recovering() && a.work.Recovers {
		earlier, err := lookUp(ctx, p)
		if err != nil {
			return Outcome{}, fmt.Errorf("%w: %s; the look-up failed: %w", ErrOutcomeUnknown, a.running.Failure, err)
		}
		if earlier.Effect != NotStarted {
			*ending = earlier
			return Outcome{Recovered: true}, nil
		}
	}

	// Run. From here on, silence means doubt.
	if err := a.open(ctx); err != nil {
		return Outcome{}, err
	}
	*ending = Ending{Effect: Unknown}
	p.Run(ctx, ending)
	return Outcome{Ran: a}, nil
}

func lookUp(ctx context.Context, p Performer) (Ending, error) {
	earlier, err := p.LookUp(ctx)
	if err == nil && earlier.Effect == NotStarted {
		err = ended(ctx) // another caller may have the record by now
	}
	return earlier, err
}

// ended returns why ctx has ended, if it has. It reads the clock, because a deadline's timer may be late.
func ended(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

// chooseID lets a record of format 1 answer for w, for as long as it is kept.
func (s *Store) chooseID(ctx context.Context, w *Work) error {
	if w.FormerID == "" {
		return nil
	}
	found, err := s.Read(ctx, w.FormerID)
	switch {
	case errors.Is(err, ErrNotFound):
		return nil
	case errors.Is(err, ErrCorrupt), err == nil && found.Former:
		w.ID = w.FormerID
		return nil
	}
	return err
}

// claimOrWait is claim, repeated for up to w.Wait while another is at work.
func (s *Store) claimOrWait(ctx context.Context, w *Work) (attempt *Attempt, found *Record, err error) {
	attempt, found, err = s.claim(ctx, w)
	if w.Wait == 0 || !errors.Is(err, ErrInProgress) {
		return attempt, found, err
	}
	queues, key := s.Queue(w.ID)
	waitErr := queues.Wait(ctx, key, wait.Terms{Patience: w.Wait, Max: wait.DefaultMax, Shared: true}, func() (wait.Busy, error) {
		attempt, found, err = s.claim(ctx, w)
		switch {
		case errors.Is(err, ErrInProgress):
			return wait.Busy{Key: key, Left: found.LeaseLeft()}, nil
		case errors.Is(err, outage.ErrOverloaded): // the store has said nothing new, so the key is as busy as it was
			err = ErrInProgress
			return wait.Busy{Key: key, Left: overloadPause}, nil
		case errors.Is(err, outage.ErrUnavailable) && !errors.Is(err, lease.ErrSlow):
			return wait.Busy{Key: key}, err // the other waiters would meet it too
		}
		return wait.Busy{}, err
	})
	if waitErr != nil && !errors.Is(waitErr, wait.ErrCrowded) {
		return nil, nil, waitErr
	}
	return attempt, found, err
}

// claim first tries for an id without a record. If it finds one that w may take over, it tries for that.
func (s *Store) claim(ctx context.Context, w *Work) (attempt *Attempt, found *Record, err error) {
	for takeovers := 0; ; takeovers++ {
		attempt, found, err = s.claimInPlaceOf(ctx, w, found)
		takeOver := false
		if err == nil && found != nil {
			takeOver, err = w.onFound(found)
		}
		switch {
		case errors.Is(err, ErrCorrupt):
			s.Log(report.Each, slog.LevelError, "a record is unreadable", "id", w.ID, "label", w.Label, "error", err)
			return nil, nil, err
		case attempt != nil, err != nil:
			return attempt, found, err
		case found == nil: // what was to be taken over has gone
		case !takeOver:
			s.reportLapse(ctx, w, found)
			return nil, found, nil
		case takeovers >= maxTakeovers:
			return nil, found, ErrInProgress
		}
	}
}

func (s *Store) claimInPlaceOf(ctx context.Context, w *Work, previous *Record) (*Attempt, *Record, error) {
	a := &Attempt{store: s, work: w, recorded: true, previous: previous, running: w.onClaim(previous)}
	if a.resuming() && previous.awaitsOperator() {
		// This run will most likely stop at that step. So it claims the record only if it comes to start
		// one, and is not in the way of the operator, or of an owner that has only paused.
		return a, nil, nil
	}
	if found, err := a.take(ctx); a.claim == nil {
		return nil, found, err
	}
	return a, nil, nil
}

// reportLapse reports a dead owner once, however many callers come across its record.
func (s *Store) reportLapse(ctx context.Context, w *Work, found *Record) {
	if !isNewLapse(found) {
		return
	}
	if first, _ := s.Swap(ctx, w.ID, found, asReported(found)); first { // else the next caller tries
		s.reportDoubt(w, found)
	}
}

func isNewLapse(r *Record) bool { return r.Lapsed() && r.Doubtful() && !r.Reported }
