package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/wait"
)

const (
	watchInterval     = time.Second
	unsettledInterval = 250 * time.Millisecond
	// pollSpacing bounds the polls that failing calls can ask for.
	pollSpacing = 50 * time.Millisecond
	// redialInterval is how soon an address that has moved is followed, though the old server lives on.
	redialInterval = 5 * time.Second
	// idleNodeLife is how long a node is kept that has left the Cluster's primaries.
	idleNodeLife = time.Minute
)

// watcher polls a node's server with INFO, at intervals and on request.
type watcher struct {
	node      *node
	discovery discovery
	standbys  standbys
	wake      chan struct{}

	connection *connection
	dialedAt   time.Time

	mu        sync.Mutex
	requested chan struct{} // nil unless a poll has been asked for
}

// request asks for a poll, on a new connection, that begins after now. It returns what is closed at its end.
func (w *watcher) request() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.requested == nil {
		w.requested = make(chan struct{})
		wait.Signal(w.wake)
	}
	return w.requested
}

// refresh waits for such a poll.
func (w *watcher) refresh(ctx context.Context) error {
	select {
	case <-w.request():
		return w.node.primary.status(Now()).pollErr
	case <-ctx.Done():
		return w.node.store.noAnswer()
	case <-w.node.life.Done():
		return errors.New("the connection was closed")
	}
}

// run lasts as long as the node, and drops one that the Cluster no longer needs.
func (w *watcher) run() {
	n := w.node
	defer n.drop()
	defer w.keep(nil)
	interval := watchInterval
	for neededAt := Now(); time.Since(neededAt) < idleNodeLife; {
		select {
		case <-n.life.Done():
			return
		case <-w.wake:
		case <-time.After(interval - pollSpacing):
		}
		n.resumeLanes()
		w.mu.Lock()
		requested := w.requested
		w.requested = nil
		w.mu.Unlock()
		w.poll(requested != nil)
		if requested != nil {
			close(requested)
		}
		interval = watchInterval
		if !n.primary.status(Now()).settled {
			interval = unsettledInterval
		}
		if n.needed() {
			neededAt = Now()
		}
		pause(n.life, pollSpacing)
	}
}

// poll prefers a new connection if there is any reason to doubt the old one. Where no new one
// can be had, as when the server has too many, the old one still shows that calls may go on.
func (w *watcher) poll(doubted bool) {
	n := w.node
	was := n.primary.status(Now())
	redialDue := !n.store.IsCluster() && time.Since(w.dialedAt) >= redialInterval
	preferNew := doubted || redialDue || was.verificationDue || was.server.replID() == notPrimary
	if !preferNew && w.pollOldConnection() {
		return
	}
	switch err := w.pollNewConnection(); {
	case err == nil:
	case w.pollOldConnection():
		n.primary.noteVerification(w.dialedAt, err)
	default:
		n.primary.noteFailedPoll(err)
	}
}

// pollOldConnection reports whether the old connection still answers.
func (w *watcher) pollOldConnection() bool {
	if w.connection == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(w.node.life, min(w.node.store.config.Timeout, 2*watchInterval))
	defer cancel()
	seen, err := w.observe(ctx, w.connection)
	if err != nil {
		w.keep(nil)
		return false
	}
	w.note(seen)
	return true
}

func (w *watcher) pollNewConnection() error {
	n := w.node
	ctx, cancel := context.WithTimeout(n.life, n.store.config.Timeout)
	defer cancel()
	w.dialedAt = Now()
	if err := w.discovery.locate(ctx); err != nil {
		return err
	}
	conn, err := n.pool.dial(ctx)
	if err != nil {
		return err
	}
	seen, err := w.observe(ctx, conn)
	if err == nil {
		seen.replicas, err = w.discovery.replicas(ctx, conn)
	}
	if err != nil {
		conn.close()
		return err
	}
	w.keep(conn)
	w.note(seen)

	if c := n.primary.status(Now()); c.verificationDue {
		n.primary.noteVerification(w.dialedAt, w.discovery.verify(ctx, c.lostBy))
	}
	return nil
}

func (w *watcher) observe(ctx context.Context, conn *connection) (seen observation, err error) {
	seen.began = Now()
	seen.server, err = askInfo(ctx, conn)
	if err == nil && w.node.store.config.Replicas > 0 && !w.node.store.IsCluster() {
		seen.standby = w.standbys.count(ctx, w.node, seen.server)
	}
	return seen, err
}

func (w *watcher) keep(conn *connection) {
	if w.connection != nil {
		w.connection.close()
	}
	w.connection = conn
}

func (w *watcher) note(seen observation) {
	n, s := w.node, w.node.store
	if seen.server.hidden() {
		s.oneKeyScripts.Store(true)
	}
	before := n.primary.status(Now()).server
	if seen.server.mode() != "sentinel" { // Open refuses that
		s.logUnchecked(seen.server)
	}
	c := n.primary.notePoll(seen)
	if before.replID() != seen.server.replID() {
		n.pool.clear()
		n.listener.reconnect()
	}
	if c.forgot {
		s.Log(report.Each, slog.LevelError, "Redis restarted without an append-only file, and forgot locks and records")
	}
	if c.replacedAlone {
		s.Log(report.Each, slog.LevelError, "the primary was replaced while no replica confirmed its writes; the last ones may be lost")
	}
	if c.lostReplicas > 0 && s.config.Replicas != 0 {
		s.Log(report.Each, slog.LevelWarn, "a replica is gone or silent, and no longer confirms writes", "remaining", c.replicas)
	}
}
