// Package report tells a store's observers of events, and writes its log within limits.
package report

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/outage"
)

// Outcomes that more than one package has to know.
const (
	OutcomeError         = "error"
	OutcomeWriteDeferred = "write_deferred"
	OutcomeWriteLanded   = "write_landed"
	OutcomeWriteDropped  = "write_dropped"
	OutcomeReleased      = "released"
	OutcomeLost          = "lost"
	OutcomeUnfinished    = "unfinished"
	OutcomeInDoubt       = "in_doubt"
	OutcomeDue           = "due"
	OutcomeStalled       = "stalled"
)

// The labels of events of event.KindStore.
const (
	LabelRedis = "redis"
	LabelSQL   = "sql"
)

// FailureOutcome names an error that kept a lock or a record from being claimed.
func FailureOutcome(err error) string {
	switch {
	case errors.Is(err, outage.ErrUnavailable):
		return "store_unavailable"
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return "canceled"
	}
	return OutcomeError
}

// Reporter belongs to one store. Its exported fields do not change once that is open.
type Reporter struct {
	Logger    *slog.Logger
	Observers []func(event.Event)
	Tracer    event.Tracer // may be nil

	mu      sync.Mutex
	windows map[string]window // by message
}

// window counts the lines of one message in one minute.
type window struct {
	start               time.Time
	written, suppressed int
}

// New returns a reporter with the default logger and no observer.
func New() *Reporter { return &Reporter{Logger: slog.Default(), windows: map[string]window{}} }

// Observed reports whether anybody hears events.
func (r *Reporter) Observed() bool { return len(r.Observers) > 0 || r.Tracer != nil }

// Emit tells the observers of an event.
func (r *Reporter) Emit(e event.Event) {
	for _, observe := range r.Observers {
		observe(e)
	}
}

// Span is a piece of work whose event is still to come.
type Span struct {
	reporter *Reporter
	end      func(event.Event) // nil without a tracer
}

// Start returns the context for a piece of work.
func (r *Reporter) Start(ctx context.Context, kind event.Kind, name string) (context.Context, Span) {
	span := Span{reporter: r}
	if r.Tracer != nil {
		ctx, span.end = r.Tracer.Start(ctx, kind, name)
	}
	return ctx, span
}

// Untraced returns a span that only the observers hear of.
func (r *Reporter) Untraced() Span { return Span{reporter: r} }

// End tells the tracer and the observers.
func (s Span) End(e event.Event) {
	if s.end != nil {
		s.end(e)
	}
	s.reporter.Emit(e)
}

// Limit is how many lines with one message the log takes in a minute.
type Limit int

const (
	// Once suits what is said at start-up. Its line is not repeated, however long the store lives.
	Once Limit = 0
	// Rarely suits a condition that lasts.
	Rarely Limit = 1
	// Each suits lines that name one thing each, short of a flood.
	Each Limit = 60
	// Always suits a line that is written once for each thing, so that one left out would never come.
	Always Limit = math.MaxInt
)

// Log writes a line within its limit. The next line after a gap says how many were left out.
func (r *Reporter) Log(limit Limit, level slog.Level, message string, attrs ...any) {
	suppressed, allowed := r.count(message, limit)
	if !allowed {
		return
	}
	if suppressed > 0 {
		attrs = append(attrs, "suppressed", suppressed)
	}
	r.Logger.Log(context.Background(), level, "ginonce: "+message, redactFailures(attrs)...)
}

func (r *Reporter) count(message string, limit Limit) (suppressed int, allowed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w, known := r.windows[message]
	if time.Since(w.start) >= time.Minute {
		w.start, w.written = time.Now(), 0
	}
	if known && w.written >= int(limit) {
		r.windows[message] = window{w.start, w.written, w.suppressed + 1}
		return 0, false
	}
	r.windows[message] = window{w.start, w.written + 1, 0}
	return w.suppressed, true
}
