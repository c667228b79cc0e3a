package runner

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

const (
	// scanRest is how many times as long as a scan took the store rests before the next.
	scanRest = 200
	// scanTimeout is how long a listing waits for a scan, before it goes by the index alone.
	scanTimeout = 300 * time.Millisecond
)

// Scanner finds the records that an index lacks. It scans slowly, in the background, and remembers what it has found.
type Scanner struct {
	mu       sync.Mutex
	found    map[string]bool
	running  bool
	complete bool // a scan has succeeded
	next     time.Time
	stale    map[string]bool // indexed, though finished, at the last listing
}

// IDs starts a scan if one is due, and waits a little for it.
func (c *Scanner) IDs(ctx context.Context, log *report.Reporter, indexer record.Indexer, always bool) (ids []string, partial bool) {
	c.mu.Lock()
	due := !c.running && (always || time.Until(c.next) <= 0)
	c.running = c.running || due
	c.mu.Unlock()
	if due {
		done := make(chan struct{})
		go c.scan(context.WithoutCancel(ctx), log, indexer, done) // it ends with the store
		select {
		case <-done:
		case <-time.After(scanTimeout):
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.found)), !c.complete
}

func (c *Scanner) scan(ctx context.Context, log *report.Reporter, indexer record.Indexer, done chan<- struct{}) {
	defer close(done)
	began := time.Now()
	ids, err := indexer.Scan(ctx)
	if err != nil && !errors.Is(err, outage.ErrClosed) {
		log.Log(report.Rarely, slog.LevelWarn, "a scan for unfinished records failed", "error", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.found == nil {
		c.found = map[string]bool{}
	}
	for _, id := range ids {
		c.found[id] = true
	}
	if err == nil {
		c.complete, c.next = true, time.Now().Add(scanRest*time.Since(began))
	}
	c.running = false
}

// Forget drops the ids whose records have ended.
func (c *Scanner) Forget(ended map[string]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.found, func(id string, _ bool) bool { return ended[id] })
}

// Prune takes out of the index what was finished in two listings in a row. Most work that is finished in only one has just ended.
func (c *Scanner) Prune(ctx context.Context, indexer record.Indexer, indexed []string, ended map[string]bool) {
	stale := map[string]bool{}
	for _, id := range indexed {
		if ended[id] {
			stale[id] = true
		}
	}
	c.mu.Lock()
	before := c.stale
	c.stale = stale
	c.mu.Unlock()
	for id := range stale {
		if before[id] && indexer.Unindex(ctx, id) != nil {
			return // the next listing goes on
		}
	}
}
