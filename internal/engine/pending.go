package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/alarm"
)

const (
	firstRetry = 25 * time.Millisecond
	lastRetry  = time.Second
	// sweepTime is how long after Redis is back a delayed claim is still looked for.
	sweepTime    = time.Minute
	undoPatience = 24 * time.Hour

	maxPendingWrites = 100_000
	// maxPendingCleanUps leaves room for results, however many claims fail.
	maxPendingCleanUps = maxPendingWrites / 2
	maxPendingBytes    = 256 << 20
)

// Write is a call that must reach Redis sooner or later. Its first argument is
// the start of the value that it replaces.
type Write struct {
	Call
	Patience time.Duration      // how long it is worth retrying
	Done     func(Reply, error) // hears how it ended; optional for Postpone
}

// write is a Write that is pending. Its fields are guarded by pendingWrites.mu.
type write struct {
	Write
	limit int  // of pending writes, past which this one is dropped
	sweep bool // keep sending it for sweepTime after it has landed
	owed  bool // it has yet to land
	until time.Time
	delay time.Duration
	alarm alarm.Alarm
}

type pendingWrites struct {
	retries alarm.Clock
	removed atomic.Uint64 // how many have ever left byKey

	mu      sync.Mutex
	byKey   map[string][]*write
	count   int
	bytes   int
	owed    int           // writes yet to land, and promises of such
	settled chan struct{} // closed when owed is zero; made by Close
	closed  bool
}

// Persist runs a write now, and in the background if that fails.
func (s *Store) Persist(w Write) {
	s.pending.promise()
	defer s.pending.fulfil()
	if reply, err := s.Do(context.Background(), w.Call); err == nil {
		w.Done(reply, nil)
	} else {
		s.postpone(&write{Write: w, limit: maxPendingWrites})
	}
}

// Postpone runs a clean-up in the background until it lands.
func (s *Store) Postpone(w Write) { s.postpone(&write{Write: w, limit: maxPendingCleanUps}) }

// Undo runs call in the background, and goes on repeating it for a while, because
// what it undoes may still be on its way to Redis.
func (s *Store) Undo(call Call) {
	s.postpone(&write{Write: Write{Call: call, Patience: undoPatience}, limit: maxPendingCleanUps, sweep: true})
}

func (s *Store) postpone(w *write) {
	s.Emit(Event{Kind: KindStore, Outcome: OutcomeWriteDeferred})
	p := &s.pending
	p.mu.Lock()
	if p.closed || p.count >= w.limit || p.bytes+w.size() > maxPendingBytes {
		p.mu.Unlock()
		s.conclude(w, Reply{}, fmt.Errorf("%w: the store is closed or holds too many pending writes", ErrUnavailable))
		return
	}
	defer p.mu.Unlock()
	if p.byKey == nil {
		p.byKey = map[string][]*write{}
	}
	w.sweep = w.sweep && p.count < w.limit/2 // one pass for each beats many for some
	p.byKey[w.Key] = append(p.byKey[w.Key], w)
	p.count, p.bytes, p.owed = p.count+1, p.bytes+w.size(), p.owed+1
	w.owed, w.until = true, time.Now().Add(w.Patience)
	w.alarm.Ring = func() { s.retry(w) }
	p.retries.Set(&w.alarm, time.Now())
}

func (s *Store) retry(w *write) {
	s.Go(w.Call, func(reply Reply, err error) {
		if s.pending.reschedule(w, err) {
			s.conclude(w, reply, err)
			s.pending.fulfil()
		}
	})
}

// reschedule plans w's next try, if any. It reports whether w has just stopped being owed.
func (p *pendingWrites) reschedule(w *write, err error) (concluded bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return false
	}
	now := time.Now()
	over := now.After(w.until) || errors.Is(err, ErrClosed)
	if concluded = w.owed && (err == nil || over); concluded {
		w.owed = false
		over = over || !w.sweep
		w.until, w.delay = now.Add(sweepTime), 0
	}
	if over {
		p.remove(w)
		return concluded
	}
	w.delay = min(max(2*w.delay, firstRetry), lastRetry)
	if p.settled != nil {
		w.delay = min(w.delay, 4*firstRetry) // Close is waiting
	}
	p.retries.Set(&w.alarm, now.Add(w.delay))
	return concluded
}

func (p *pendingWrites) remove(w *write) {
	p.removed.Add(1)
	p.count, p.bytes = p.count-1, p.bytes-w.size()
	p.byKey[w.Key] = slices.DeleteFunc(p.byKey[w.Key], func(other *write) bool { return other == w })
	if len(p.byKey[w.Key]) == 0 {
		delete(p.byKey, w.Key)
	}
}

func (s *Store) conclude(w *write, reply Reply, err error) {
	if err == nil {
		s.Emit(Event{Kind: KindStore, Outcome: OutcomeWriteLanded})
	} else {
		s.Emit(Event{Kind: KindStore, Outcome: OutcomeWriteDropped})
		if id, ok := strings.CutPrefix(w.Key, s.Key(RecordSpace)); ok {
			s.Log(Each, slog.LevelError, "gave up a write to a record, which may be left in doubt", "id", id, "error", err)
		}
	}
	if w.Done != nil {
		w.Done(reply, err)
	}
}

// promise makes Close wait for a write that may be postponed shortly.
func (p *pendingWrites) promise() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.owed++
}

func (p *pendingWrites) fulfil() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.owed--; p.owed == 0 && p.settled != nil {
		close(p.settled)
		p.settled = nil
	}
}

func (p *pendingWrites) replacing(key, value string) (Call, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.byKey[key] {
		if strings.HasPrefix(value, w.Args[0]) {
			return w.Call, true
		}
	}
	return Call{}, false
}
