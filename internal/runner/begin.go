package runner

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/wait"
)

// maxTakeovers bounds how often one call loses a record to a rival and looks again.
const maxTakeovers = 3

// Begin claims w's record, unless w has no ID. Like a transaction, the attempt that it returns must be
// finished. Its calls come in this order: Bind, LookUp, Start, and then Finish or Abandon.
//
// If the work has ended before, perhaps in doubt, Begin returns its record and no attempt. It fails
// with ErrInProgress, ErrMismatch, ErrCorrupt, ErrInTransaction, an outage or ctx's error.
func (s *Store) Begin(ctx context.Context, w *record.Work) (*Attempt, *record.Record, error) {
	if inTransaction(ctx) {
		return nil, nil, ErrInTransaction
	}
	if w.ID == "" {
		return s.newAttempt(w, nil, &record.Record{}), nil, nil
	}
	w.MixSeed(s.Namespace)
	if err := s.chooseID(ctx, w); err != nil {
		return nil, nil, err
	}
	return s.claimOrWait(ctx, w)
}

// chooseID lets a record of format 1 answer for w, for as long as it is kept.
func (s *Store) chooseID(ctx context.Context, w *record.Work) error {
	if w.LegacyID == "" {
		return nil
	}
	found, err := s.Read(ctx, w.LegacyID)
	switch {
	case errors.Is(err, record.ErrNotFound):
		return nil
	case errors.Is(err, record.ErrCorrupt), err == nil && found.Legacy:
		w.ID = w.LegacyID
		return nil
	}
	return err
}

// claimOrWait is claim, repeated for up to w.Wait while another is at work.
func (s *Store) claimOrWait(ctx context.Context, w *record.Work) (attempt *Attempt, found *record.Record, err error) {
	attempt, found, err = s.claim(ctx, w)
	if w.Wait == 0 || !errors.Is(err, record.ErrInProgress) {
		return attempt, found, err
	}
	queues, key := s.Queue(w.ID)
	waitErr := queues.Wait(ctx, key, wait.Terms{Timeout: w.Wait, Max: wait.DefaultMax, Shared: true}, func() (wait.Busy, error) {
		attempt, found, err = s.claim(ctx, w)
		switch {
		case errors.Is(err, record.ErrInProgress):
			return wait.Busy{Key: key, Left: found.LeaseLeft()}, nil
		case errors.Is(err, outage.ErrOverloaded): // the store has said nothing new, so the key is as busy as it was
			err = record.ErrInProgress
			return wait.Busy{Key: key, Left: wait.OverloadPause}, nil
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
func (s *Store) claim(ctx context.Context, w *record.Work) (attempt *Attempt, found *record.Record, err error) {
	for takeovers := 0; ; takeovers++ {
		if found == nil && w.Job != "" { // only accept may create it
			found, err = s.Read(ctx, w.ID)
		} else {
			attempt, found, err = s.claimInPlaceOf(ctx, w, found)
		}
		if err == nil && found != nil && w.Reader != nil {
			err = w.Reader.ReadResult(found)
		}
		takeOver := false
		if err == nil && found != nil {
			takeOver, err = w.OnFound(found)
		}
		switch {
		case errors.Is(err, record.ErrCorrupt):
			s.ReportUnreadable(w.ID, w.Label, err)
			return nil, nil, err
		case attempt != nil, err != nil:
			return attempt, found, err
		case found == nil: // what was to be taken over has gone
		case !takeOver:
			s.reportLapse(ctx, w, found)
			return nil, found, nil
		case takeovers >= maxTakeovers:
			return nil, found, record.ErrInProgress
		}
	}
}

func (s *Store) claimInPlaceOf(ctx context.Context, w *record.Work, previous *record.Record) (*Attempt, *record.Record, error) {
	running, sent := w.OnClaim(previous), time.Now()
	if w.ClaimsLate(previous) {
		return s.newAttempt(w, previous, running), nil, nil
	}
	claim, found, err := s.Claim(ctx, w.ID, previous, running)
	if claim == nil {
		return nil, found, err
	}
	a := s.newAttempt(w, previous, running)
	if err := a.hold(claim, sent); err != nil {
		return nil, nil, err
	}
	return a, nil, nil
}

// ReportUnreadable logs a record.ErrCorrupt.
func (s *Store) ReportUnreadable(id, label string, invalid error) {
	s.Log(report.Each, slog.LevelError, "a record is unreadable", "id", id, "label", label, "error", invalid)
}

// reportLapse reports a dead owner once, however many callers come across its record.
func (s *Store) reportLapse(ctx context.Context, w *record.Work, found *record.Record) {
	if !record.IsNewLapse(found) {
		return
	}
	if first, _ := s.Swap(ctx, w.ID, found, record.AsReported(found)); first { // else the next caller tries
		s.reportDoubt(w, found)
	}
}
