package record

import (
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

// Outcome is what Do did. One of its fields is set.
type Outcome struct {
	Found     *Record  // the work had ended before, perhaps in doubt, and this is its record
	Recovered bool     // the look-up found an earlier attempt's effect
	Ran       *Attempt // the work ran, and has ended
}

// Do has p perform w, unless w's record says that it was begun before: claim, recover, run,
// finish. It fails with ErrInProgress, ErrMismatch, ErrCorrupt, an outage or ctx's error, or
// with ErrOutcomeUnknown if a look-up was inconclusive.
func (s *Store) Do(ctx context.Context, w *Work, p Performer) (outcome Outcome, err error) {
	// Claim. Without the record there is nothing to run: this is a replay or a refusal.
	attempt, found, err := s.claimOrWait(ctx, w)
	if attempt == nil {
		return Outcome{Found: found}, err
	}
	ctx, cancel := p.Begin(ctx)
	defer cancel(nil)
	ctx = attempt.bind(ctx, cancel)

	// Finish comes last, even after a panic. Until more is known, it leaves things as they were.
	ending := Ending{Effect: Untried}
	defer func() {
		if endErr := attempt.end(ending); endErr != nil {
			outcome, err = Outcome{}, endErr
		}
	}()

	// Recover. The work runs again only if the look-up is sure that it has not happened.
	if attempt.recovering() && w.Recovers {
		payload, found, err := p.LookUp(ctx)
		if err == nil && found {
			ending = Ending{Effect: Happened, Payload: payload}
			return Outcome{Recovered: true}, nil
		}
		if err == nil && ctx.Err() != nil {
			err = context.Cause(ctx) // another caller may have the record by now
		}
		if err != nil {
			return Outcome{}, fmt.Errorf("%w: %s; the look-up failed: %w", ErrOutcomeUnknown, attempt.running.Failure, err)
		}
	}

	// Run. From here on, silence means doubt.
	ending = Ending{Effect: Unknown}
	p.Run(ctx, &ending)
	return Outcome{Ran: attempt}, nil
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
	a := &Attempt{store: s, work: w, previous: previous, running: w.onClaim(previous)}
	sent := time.Now()
	claim, found, err := s.Claim(ctx, w.ID, previous, &a.running)
	if claim == nil {
		return nil, found, err
	}
	if previous != nil && previous.Lapsed() && !previous.Reported {
		s.reportDoubt(w, previous)
	}
	a.claim = claim
	if time.Since(sent) >= lease.Trusted(w.Lease) { // the record may be another's already
		return nil, nil, errors.Join(lease.ErrSlow, claim.End(asReported(previous), func(error) {}))
	}
	a.lease.Start(&s.renewals, lease.Terms{Keys: 1, Length: w.Lease, Regainable: true}, sent, a)
	return a, nil, nil
}

// reportLapse reports a dead owner once, however many callers come across its record.
func (s *Store) reportLapse(ctx context.Context, w *Work, found *Record) {
	if !found.Lapsed() || found.Reported {
		return
	}
	if first, _ := s.Swap(ctx, w.ID, found, asReported(found)); first { // else the next caller tries
		s.reportDoubt(w, found)
	}
}
