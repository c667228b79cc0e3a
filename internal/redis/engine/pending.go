package engine

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/pending"
)

// The calls here must reach Redis sooner or later, so they wait in a pending.Queue while it is away.
// The first argument of each must be the start of the value that it replaces.

const (
	maxPendingWrites = 100_000
	maxBusyTries     = 20
)

// Writer is whoever calls Persist.
type Writer interface {
	// Smaller returns the call to keep in its place when memory is short.
	Smaller() Call
	// Done hears how it ended.
	Done(Reply, error)
}

// Persist runs a call now, and in the background if the first try fails. Such calls on one key keep their order.
func (s *Store) Persist(call Call, retryFor time.Duration, writer Writer) {
	call.Purpose = Ending
	s.pending.Persist(call.Key, func() bool {
		reply, err := s.doWhileBusy(call)
		if err == nil {
			writer.Done(reply, nil)
		}
		return err == nil
	}, func() pending.Write { return s.write(call, retryFor, writer) })
}

// doWhileBusy is Do, repeated while Redis only works off the calls ahead. In a rush of large results their
// callers wait so, where the queue of pending writes would have to drop some.
func (s *Store) doWhileBusy(call Call) (Reply, error) {
	ctx, resent := context.Background(), false
	for tries := 1; ; tries++ {
		c := s.newCallState(ctx, call)
		s.submit(&c, nil, ctx)
		queuedIn := c.batch
		reply, err := s.await(ctx, &c)
		reply.Resent = reply.Resent || resent
		if err == nil || queuedIn == nil || tries == maxBusyTries {
			return reply, err
		}
		if late := errors.Is(err, outage.ErrOverloaded) || !Now().Before(queuedIn.deadline); !late || !queuedIn.lane.isMoving() {
			return reply, err
		}
		resent = resent || c.unaccounted
		pause(s.life, time.Until(c.deadline)/2) // it was dropped early if the queue was too long
	}
}

// Postpone runs a clean-up in the background until it lands, or retryFor has passed.
func (s *Store) Postpone(call Call, retryFor time.Duration) {
	s.pending.Postpone(s.write(call, retryFor, nil))
}

// Undo runs call in the background, and goes on repeating it for a while.
func (s *Store) Undo(call Call) { s.pending.Undo(s.write(call, pending.UndoRetryFor, nil)) }

// write takes a writer that may be nil.
func (s *Store) write(call Call, retryFor time.Duration, writer Writer) pending.Write {
	var last Reply
	w := pending.Write{Key: call.Key, Replaces: call.Args[0], Size: call.size(), RetryFor: retryFor}
	if id, ok := strings.CutPrefix(call.Key, s.Key(RecordSpace)); ok {
		w.Record = id
	}
	w.Send = func(repeat bool, done func(error)) {
		try := call
		try.Purpose = Ending
		if repeat {
			try.Purpose = Repeat
		}
		s.Go(try, func(reply Reply, err error) {
			last = reply
			done(err)
		})
	}
	if writer == nil {
		return w
	}
	w.Shrink = func() int {
		call = writer.Smaller()
		return call.size()
	}
	w.Done = func(err error) {
		if err != nil { // a try may still be under way
			writer.Done(Reply{}, err)
			return
		}
		writer.Done(last, nil)
	}
	return w
}
