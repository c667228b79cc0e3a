package record

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/engine"
	"github.com/ginonce/ginonce/internal/lease"
)

// Attempt is the ownership of a running record. It ends with exactly one of
// Finish, Free and GiveBack. None of them fails: a write that Redis cannot take
// is retried in the background, and the lease is renewed until it lands.
type Attempt struct {
	work     *Work
	key      string
	running  string // how the value starts while the attempt lasts
	record   Record
	previous *Record // what was taken over, if anything
	resent   bool    // a copy of the claim may still be on its way
	renewal  lease.Lease

	mu     sync.Mutex
	cancel context.CancelCauseFunc
	ending bool
}

func (w *Work) newAttempt(previous *Record) *Attempt {
	a := &Attempt{work: w, key: keyOf(w.Store, w.ID), previous: previous, record: Record{
		Owner: newOwner(), State: Running, Kind: w.Kind, Fingerprint: w.Fingerprint,
		Started: time.Now(), Attempts: 1, Afterlife: w.DoubtRetention.Truncate(time.Millisecond), Host: thisHost,
	}}
	a.running = runningPrefix(a.record.Owner)
	if a.Recovering() {
		a.record.Started, a.record.Attempts, a.record.Failure = previous.Started, previous.Attempts+1, previous.Cause()
	}
	return a
}

func (a *Attempt) claim(ctx context.Context, call engine.Call) (engine.Reply, error) {
	sent := engine.Now()
	reply, err := a.work.Store.Claim(ctx, call, a.undo)
	if reply.Wrote() && time.Since(sent) >= lease.Trusted(a.work.Lease) {
		a.work.Store.Undo(a.undo())
		return engine.Reply{}, lease.ErrSlow
	}
	if reply.Wrote() {
		a.resent = reply.Resent
		terms := lease.Terms{Keys: []string{a.key}, Owner: a.running, Length: a.work.Lease, Afterlife: a.record.Afterlife}
		a.renewal.Start(a.work.Store, terms, sent, a)
	}
	return reply, err
}

// undo returns the call that puts back what was there before the claim.
func (a *Attempt) undo() engine.Call {
	if a.previous == nil {
		return replace(a.key, a.running, "", 0, "")
	}
	return replace(a.key, a.running, a.previous.encode(), a.previous.remaining(), "")
}

// Recovering reports whether the attempt took over a record in doubt.
func (a *Attempt) Recovering() bool { return a.previous != nil && a.previous.Doubtful() }

// Doubt says why the record that was taken over is in doubt.
func (a *Attempt) Doubt() string { return a.record.Failure }

// Bind returns a context that ends if the lease is lost while somebody could take
// the record over. Where nobody can, a Redis hiccup must not abort the work.
func (a *Attempt) Bind(parent context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	if !a.work.TakeOver {
		return ctx, cancel
	}
	a.mu.Lock()
	a.cancel = cancel
	a.mu.Unlock()
	if lost := a.renewal.Err(); lost != nil {
		cancel(lost)
	}
	return a.renewal.Clocked(ctx), cancel
}

// LeaseLost implements lease.Holder.
func (a *Attempt) LeaseLost(cause error) {
	a.mu.Lock()
	cancel, ending := a.cancel, a.ending
	a.mu.Unlock()
	if cancel != nil {
		cancel(cause)
	}
	if !ending { // else a renewal has merely crossed with the last write
		a.work.Store.Emit(engine.Event{Kind: engine.KindRecord, Outcome: engine.OutcomeLost, Label: a.work.Label})
	}
}

// Finish records how the work ended, even after the lease has lapsed, unless the
// record was taken over.
func (a *Attempt) Finish(state State, payload, failure string) {
	a.end(a.conclusion(a.running, state, payload, failure), result)
	a.reportIfDoubtful()
}

// Amend corrects what Finish recorded.
func (a *Attempt) Amend(state State, payload, failure string) {
	before := a.record.State
	a.end(a.conclusion(ownerPrefix(a.record.Owner), state, payload, failure), amendment)
	if before != InDoubt {
		a.reportIfDoubtful()
	}
}

// Free deletes the record, on the application's word that nothing happened.
func (a *Attempt) Free() {
	a.end(replace(a.key, a.running, "", 0, ""), withdrawal)
}

// GiveBack leaves the record as it was before the attempt.
func (a *Attempt) GiveBack() {
	if a.previous != nil && a.previous.Lapsed() {
		reported := *a.previous
		reported.Reported = true
		a.previous = &reported
	}
	a.end(a.undo(), withdrawal)
	if a.Recovering() {
		a.work.Store.Log(engine.Each, slog.LevelWarn, "recovery left a record in doubt", "id", a.work.ID, "label", a.work.Label)
	}
}

func (a *Attempt) conclusion(expected string, state State, payload, failure string) engine.Call {
	ttl, firstFailure := a.work.Retention, ""
	if state == InDoubt {
		ttl, firstFailure = a.work.DoubtRetention, cmp.Or(a.record.Failure, clip(failure, maxFailure))
	}
	r := &a.record
	r.State, r.Payload, r.Failure, r.Afterlife = state, payload, firstFailure, 0
	return replace(a.key, expected, r.encode(), ttl, orMissing)
}

// withoutPayload returns the result for when its payload cannot wait in memory for Redis.
func (a *Attempt) withoutPayload() engine.Call {
	r, payload := &a.record, ""
	if r.Kind == HTTP && r.State != InDoubt {
		payload = NotKept
	}
	a.work.Store.Log(engine.Each, slog.LevelWarn, "an answer was not kept for replay",
		"id", a.work.ID, "label", a.work.Label, "cause", "too many answers wait for Redis")
	return a.conclusion(a.running, r.State, payload, r.Failure)
}

func (a *Attempt) reportIfDoubtful() {
	if a.record.State == InDoubt && !a.Recovering() {
		a.work.reportDoubt(&a.record)
	}
}

// ending is the kind of an attempt's last write.
type ending int

const (
	result ending = iota
	amendment
	withdrawal
)

func (a *Attempt) end(call engine.Call, ending ending) {
	a.mu.Lock()
	a.ending = true
	a.mu.Unlock()
	store := a.work.Store
	var smaller func() engine.Call
	if ending == result {
		smaller = a.withoutPayload
	}
	store.Persist(engine.Write{Call: call, Patience: a.work.DoubtRetention, Smaller: smaller, Done: func(reply engine.Reply, err error) {
		_ = a.renewal.Stop()
		store.Waiters().Wake(a.key)
		if err != nil {
			return
		}
		// A refused result is another matter: our running record may yet be given back, and must then stay.
		if a.resent && (reply.Wrote() || ending == withdrawal) {
			store.Undo(a.undo())
		}
		takenOver := !reply.Wrote() && !strings.HasPrefix(reply.Text, ownerPrefix(a.record.Owner))
		if ending == result && takenOver && !reply.Resent {
			store.Log(engine.Each, slog.LevelError, "work ended after its record was taken over, and may have run twice",
				"id", a.work.ID, "label", a.work.Label)
		}
	}})
}
