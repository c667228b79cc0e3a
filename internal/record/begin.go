// Package record is the state machine behind once.Do and the idempotency guard.
// It deals in bytes, and knows neither HTTP nor JSON.
//
// Every step is a compare-and-swap on one Redis string. Go decodes the record and
// decides; the scripts only check that it has not changed meanwhile.
package record

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/ginonce/ginonce/internal/engine"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/wait"
)

// How long records are kept by default.
const (
	DefaultRetention      = 24 * time.Hour
	DefaultDoubtRetention = 30 * 24 * time.Hour
	maxRetention          = 100 * 365 * 24 * time.Hour
)

// maxTakeovers bounds how often one claim loses a record to a rival and looks again.
const maxTakeovers = 3

var (
	// ErrInProgress means that the work is running.
	ErrInProgress = errors.New("the work is in progress")
	// ErrMismatch means that the id belongs to other work.
	ErrMismatch = errors.New("the key was used with another fingerprint")

	//go:embed replace.lua
	replaceLua    string
	replaceScript = engine.NewScript(replaceLua, 4, engine.Confirmed|engine.Wakes)
)

// Policy is how one kind of work treats its records.
type Policy struct {
	Kind                      Kind
	Lease, Wait               time.Duration
	Retention, DoubtRetention time.Duration
	// TakeOver lets a caller take a record in doubt, to recover or rerun it.
	TakeOver bool
}

// DefaultPolicy returns the policy of work that was given no options.
func DefaultPolicy(kind Kind) Policy {
	return Policy{Kind: kind, Lease: lease.Default, Retention: DefaultRetention, DoubtRetention: DefaultDoubtRetention}
}

// Check names the option that makes no sense, if one does not.
func (p Policy) Check() error {
	switch {
	case p.Wait < 0:
		return fmt.Errorf("WithWait: %v is negative", p.Wait)
	case p.Retention < time.Millisecond || p.Retention > maxRetention:
		return fmt.Errorf("WithRetention: %v is not between 1 ms and 100 years", p.Retention)
	case p.DoubtRetention < time.Millisecond || p.DoubtRetention > maxRetention:
		return fmt.Errorf("WithDoubtRetention: %v is not between 1 ms and 100 years", p.DoubtRetention)
	}
	return lease.CheckTerms(p.Lease, 0, wait.DefaultMax)
}

// Work is a wish to run something once.
type Work struct {
	Policy
	Store       *engine.Store
	ID          string
	Fingerprint string
	Label       string
}

// Begin returns an attempt, if the work is the caller's to do. Otherwise it
// returns the record of how the work ended, or an error.
func (w *Work) Begin(ctx context.Context) (attempt *Attempt, ended *Record, err error) {
	attempt, found, err := w.claim(ctx)
	if w.Wait == 0 || !errors.Is(err, ErrInProgress) {
		return attempt, found, err
	}
	key := keyOf(w.Store, w.ID)
	terms := wait.Terms{Patience: w.Wait, Max: wait.DefaultMax, Shared: true, Outage: engine.ErrUnavailable}
	waitErr := w.Store.Waiters().Wait(ctx, key, terms, func() (wait.Busy, error) {
		switch attempt, found, err = w.claim(ctx); {
		case errors.Is(err, engine.ErrUnavailable) && !errors.Is(err, lease.ErrSlow):
			return wait.Busy{Key: key}, err
		case !errors.Is(err, ErrInProgress):
			return wait.Busy{}, err
		}
		return wait.Busy{Key: key, Left: max(found.TTL-found.Afterlife, 0)}, nil
	})
	if waitErr != nil && !errors.Is(waitErr, wait.ErrCrowded) {
		return nil, nil, waitErr
	}
	return attempt, found, err
}

// claim returns the record in the way along with ErrInProgress.
func (w *Work) claim(ctx context.Context) (*Attempt, *Record, error) {
	for tries := 1; ; tries++ {
		a := w.newAttempt(nil)
		reply, err := a.claim(ctx, lease.Claim(engine.RecordClaim, a.key, a.record.encode(), w.Lease+a.record.Afterlife))
		if errors.Is(err, engine.ErrUnsafe) {
			reply, err = w.readInstead(ctx, err)
		}
		if err != nil {
			return nil, nil, err
		}
		if reply.Wrote() {
			return a, nil, nil
		}
		found, err := w.read(reply)
		if err != nil {
			return nil, nil, err
		}
		if takeOver, err := w.judge(ctx, found); !takeOver {
			return nil, found, err
		}

		a = w.newAttempt(found)
		takeOver := found.swap(a.key, a.record.encode(), w.Lease+a.record.Afterlife)
		takeOver.Purpose = engine.RecordClaim
		if reply, err = a.claim(ctx, takeOver); err != nil {
			return nil, nil, err
		}
		if reply.Wrote() {
			if found.Lapsed() && !found.Reported {
				w.reportDoubt(found)
			}
			return a, nil, nil
		}
		if tries == maxTakeovers {
			return nil, found, ErrInProgress
		}
	}
}

// readInstead lets replays go on while Redis takes no claims.
func (w *Work) readInstead(ctx context.Context, refusal error) (engine.Reply, error) {
	reply, err := fetch(ctx, w.Store, w.ID)
	if errors.Is(err, ErrNotFound) {
		err = refusal
	}
	return reply, err
}

func (w *Work) read(reply engine.Reply) (*Record, error) {
	found, err := decode(reply.Text, reply.TTL())
	if err == nil {
		err = found.expect(w.Kind)
	}
	if err != nil {
		w.Store.Log(engine.Each, slog.LevelError, "a record is unreadable", "id", w.ID, "label", w.Label, "error", err)
		return nil, err
	}
	return found, nil
}

// judge decides what a record that is already there means for this work.
func (w *Work) judge(ctx context.Context, found *Record) (takeOver bool, err error) {
	switch {
	case found.Fingerprint != w.Fingerprint && found.State == Rejected:
		return true, nil
	case found.Fingerprint != w.Fingerprint:
		return false, ErrMismatch
	case found.Doubtful() && w.TakeOver:
		return true, nil
	case found.Lapsed():
		w.noteLapse(ctx, found)
	case found.State == Running:
		return false, ErrInProgress
	}
	return false, nil
}

// noteLapse reports a dead owner once, however many callers come across it.
func (w *Work) noteLapse(ctx context.Context, found *Record) {
	if found.Reported {
		return
	}
	marked := *found
	marked.Reported = true
	reply, err := w.Store.Do(ctx, found.swap(keyOf(w.Store, w.ID), marked.encode(), found.remaining()))
	if err == nil && (reply.Code == 1 || reply.Wrote() && reply.Resent) {
		w.reportDoubt(found)
	}
}

func (w *Work) reportDoubt(r *Record) {
	w.Store.Emit(engine.Event{Kind: engine.KindRecord, Outcome: engine.OutcomeInDoubt, Label: w.Label})
	if !w.TakeOver { // otherwise the next caller sees to it
		w.Store.Log(engine.Each, slog.LevelError, "a record is in doubt",
			"id", w.ID, "label", w.Label, "host", r.Host, "cause", r.Cause())
	}
}

func (r *Record) expect(kind Kind) error {
	switch r.Kind {
	case kind:
		return nil
	case HTTP:
		return fmt.Errorf("%w: it belongs to an HTTP request, not a job", ErrCorrupt)
	}
	return fmt.Errorf("%w: it belongs to a job, not an HTTP request", ErrCorrupt)
}

// swap returns the call that replaces r, unless it has changed or its owner has
// renewed it since it was read.
func (r *Record) swap(key, value string, ttl time.Duration) engine.Call {
	condition := ""
	if r.State == Running {
		condition = strconv.FormatInt(r.Afterlife.Milliseconds(), 10)
	}
	return replace(key, r.head, value, ttl, condition)
}

// remaining is the time to live that puts r back as it was.
func (r *Record) remaining() time.Duration {
	if r.TTL < 0 { // somebody took its expiry away
		return cmp.Or(r.Afterlife, DefaultDoubtRetention)
	}
	return r.TTL
}

// orMissing is the condition under which replace also writes where no record is.
const orMissing = "*"

func replace(key, expected, value string, ttl time.Duration, condition string) engine.Call {
	return engine.Call{Script: replaceScript, Key: key, Args: [4]string{expected, value, engine.Millis(ttl), condition}}
}

func keyOf(store *engine.Store, id string) string { return store.Key(engine.RecordSpace + id) }
