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
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/report"
)

const (
	firstRetry = 25 * time.Millisecond
	lastRetry  = time.Second
	// sweepTime is how long after Redis is back a delayed claim is still looked for,
	// at intervals that grow to lastSweep.
	sweepTime    = time.Minute
	lastSweep    = 5 * time.Second
	undoPatience = 24 * time.Hour

	maxPendingWrites = 100_000
	// maxPendingCleanUps leaves room for results, however many claims fail.
	maxPendingCleanUps = maxPendingWrites / 2
	// maxPendingBytes stops only writes of more than smallWrite.
	maxPendingBytes = 256 << 20
	smallWrite      = 4 << 10
)

// Write is a call that must reach Redis sooner or later. Its first argument is
// the start of the value that it replaces.
type Write struct {
	Call
	Patience time.Duration // how long it is worth retrying
	Writer   Writer        // may be nil
}

// Writer is whoever wants a Write.
type Writer interface {
	// Smaller returns the call to keep in its place when memory is short.
	Smaller() Call
	// Done hears how it ended.
	Done(Reply, error)
}

// write is a Write that is pending. Its fields are guarded by pendingWrites.mu.
type write struct {
	Write
	ordered     bool // it waits for the key's earlier ordered writes
	sweep       bool // keep sending it for sweepTime after it has landed
	outstanding bool // it has yet to land
	until       time.Time
	delay       time.Duration
	alarm       alarm.Alarm
	tried       chan struct{} // closed when the current or next try ends; nil if there will be none
}

type pendingWrites struct {
	retries     alarm.Clock
	removed     atomic.Uint64 // how many have ever left byKey
	outstanding atomic.Int64  // writes yet to land, and calls that may leave such a write

	mu     sync.Mutex
	byKey  map[string][]*write // oldest first
	count  int
	bytes  int
	closed bool
}

// Persist runs a write now, and in the background if that fails. Such writes to one key keep their order.
func (s *Store) Persist(w Write) {
	p := &s.pending
	p.outstanding.Add(1) // Close must wait for it
	defer p.outstanding.Add(-1)
	w.Purpose = Ending
	p.mu.Lock()
	ahead := p.firstOrdered(w.Key)
	p.mu.Unlock()
	if ahead == nil {
		if reply, err := s.Do(context.Background(), w.Call); err == nil {
			w.Writer.Done(reply, nil)
			return
		}
	}
	queued := &write{Write: w, ordered: true}
	s.postpone(queued)
	if ahead != nil {
		ctx, cancel := context.WithTimeout(context.Background(), s.config.Timeout)
		defer cancel()
		p.flush(ctx, []*write{ahead, queued})
	}
}

// Postpone runs a clean-up in the background until it lands, or patience ends.
func (s *Store) Postpone(call Call, patience time.Duration) {
	s.postpone(&write{Write: Write{Call: call, Patience: patience}})
}

// Undo runs call in the background, and goes on repeating it for a while, because
// what it undoes may still be on its way to Redis.
func (s *Store) Undo(call Call) {
	s.postpone(&write{Write: Write{Call: call, Patience: undoPatience}, sweep: true})
}

func (s *Store) postpone(w *write) {
	s.emit(report.OutcomeWriteDeferred)
	w.alarm.Ringer = alarm.Func(func() { s.retry(w) })
	kept := s.pending.add(w)
	if !kept && w.Writer != nil && w.size() > smallWrite {
		w.Call = w.Writer.Smaller()
		kept = s.pending.add(w)
	}
	if !kept {
		s.conclude(w, Reply{}, fmt.Errorf("%w: the store is closed or holds too many pending writes", outage.ErrUnavailable))
	}
}

func (p *pendingWrites) add(w *write) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	limit := maxPendingCleanUps
	if w.ordered {
		limit = maxPendingWrites
	}
	if p.closed || p.count >= limit || w.size() > smallWrite && p.bytes+w.size() > maxPendingBytes {
		return false
	}
	w.sweep = w.sweep && p.count < limit/2 // one pass for each beats many for some
	w.outstanding, w.until, w.tried = true, time.Now().Add(w.Patience), make(chan struct{})
	if !w.ordered || p.firstOrdered(w.Key) == nil {
		p.retries.Set(&w.alarm, time.Now())
	}
	p.byKey[w.Key] = append(p.byKey[w.Key], w)
	p.count, p.bytes = p.count+1, p.bytes+w.size()
	p.outstanding.Add(1)
	return true
}

func (s *Store) retry(w *write) {
	call := w.Call // no other try of w is under way, so its fields stand still
	call.Purpose = Sweep
	if w.outstanding {
		call.Purpose = Ending
	}
	s.Go(call, func(reply Reply, err error) {
		if s.pending.reschedule(w, err) {
			s.conclude(w, reply, err)
			s.pending.outstanding.Add(-1)
		}
	})
}

// reschedule plans w's next try, if any. It reports whether w has just stopped being outstanding.
func (p *pendingWrites) reschedule(w *write, err error) (concluded bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(w.tried)
	w.tried = nil
	if p.closed {
		return false
	}
	now := time.Now()
	over := now.After(w.until) || errors.Is(err, outage.ErrClosed)
	concluded = w.outstanding && (err == nil || over)
	if concluded {
		w.outstanding = false
		over = over || !w.sweep
		w.until, w.delay = now.Add(sweepTime), 0
	}
	if over {
		p.remove(w)
		return concluded
	}
	longest := lastSweep
	if w.outstanding {
		longest = lastRetry
	}
	w.delay, w.tried = min(max(2*w.delay, firstRetry), longest), make(chan struct{})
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
	if next := p.firstOrdered(w.Key); w.ordered && next != nil {
		p.retries.Set(&next.alarm, time.Now())
	}
}

func (p *pendingWrites) firstOrdered(key string) *write {
	for _, w := range p.byKey[key] {
		if w.ordered {
			return w
		}
	}
	return nil
}

func (s *Store) conclude(w *write, reply Reply, err error) {
	if err == nil {
		s.emit(report.OutcomeWriteLanded)
	} else {
		s.emit(report.OutcomeWriteDropped)
		if id, ok := strings.CutPrefix(w.Key, s.Key(RecordSpace)); ok {
			s.Log(report.Each, slog.LevelError, "gave up a write to a record, which may be left in doubt", "id", id, "error", err)
		}
	}
	if w.Writer != nil {
		w.Writer.Done(reply, err)
	}
}
