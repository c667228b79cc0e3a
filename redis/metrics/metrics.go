// Package metrics exports a store's events to Prometheus. No label grows with
// traffic: they hold kinds, outcomes, and the scopes and labels set in code.
package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/report"
)

// Collector is a [prometheus.Collector]. Pass its Observe to the WithObserver of a
// store, Redis or SQL. The gauges of unfinished work suit one watched store for each Collector.
type Collector struct {
	outcomes, lostLeases, doubts         *prometheus.CounterVec
	waits, holds                         *prometheus.HistogramVec
	redisErrors, sqlErrors, dropped      prometheus.Counter
	pending, unfinished, oldest, watched prometheus.Gauge
	found                                *prometheus.CounterVec
	due, late, stalled                   *prometheus.GaugeVec
	all                                  []prometheus.Collector
}

// New returns a collector that is not yet registered.
func New() *Collector {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "ginonce", Name: name, Help: help}, labels)
	}
	histogram := func(name, help string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: "ginonce", Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.00025, 4, 10),
		}, []string{"kind", "label"})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return prometheus.NewGauge(prometheus.GaugeOpts{Namespace: "ginonce", Name: name, Help: help})
	}
	byName := func(name, help string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "ginonce", Name: name, Help: help}, []string{"name"})
	}
	c := &Collector{
		outcomes:    counter("outcomes_total", "Guarded requests, jobs, steps and locks, by how they ended.", "kind", "label", "outcome"),
		lostLeases:  counter("leases_lost_total", "Locks and running records whose lease was lost.", "kind", "label"),
		doubts:      counter("records_in_doubt_total", "Records that fell into doubt.", "label"),
		waits:       histogram("wait_seconds", "Time to get a key or a refusal."),
		holds:       histogram("hold_seconds", "Time that a key was held."),
		redisErrors: counter("redis_errors_total", "Calls to Redis that failed.").WithLabelValues(),
		sqlErrors:   counter("sql_errors_total", "Calls to the SQL store that failed.").WithLabelValues(),
		dropped:     counter("writes_dropped_total", "Pending writes that were given up.").WithLabelValues(),
		pending:     gauge("writes_pending", "Writes that wait for the store to come back."),
		found:       counter("records_left_unfinished_total", "Unfinished records that Watch was the first to report.", "label"),
		unfinished:  gauge("records_unfinished", "Unfinished records, as of Watch's last round."),
		oldest:      gauge("oldest_unfinished_seconds", "The age of the oldest of them."),
		watched:     gauge("watch_last_round_timestamp_seconds", "When Watch last completed a round; 0 if never."),
		due:         byName("jobs_due", "Jobs that wait for a worker, up to 10,000, as of Watch's last round."),
		late:        byName("jobs_late_seconds", "How long the oldest of them has been due."),
		stalled:     byName("jobs_stalled", "1 if they are a minute late, and no worker takes any."),
	}
	c.all = []prometheus.Collector{
		c.outcomes, c.lostLeases, c.doubts, c.waits, c.holds, c.redisErrors, c.sqlErrors,
		c.dropped, c.pending, c.found, c.unfinished, c.oldest, c.watched, c.due, c.late, c.stalled,
	}
	return c
}

// Observe counts an event.
func (c *Collector) Observe(e event.Event) {
	kind, label := string(e.Kind), strings.ToValidUTF8(e.Label, "?") // Prometheus panics on anything else
	if e.Outcome == report.OutcomeLost {
		c.lostLeases.WithLabelValues(kind, label).Inc()
	}
	switch e.Kind {
	case event.KindStore:
		c.observeStore(e)
	case event.KindRecord:
		if e.Outcome == report.OutcomeInDoubt {
			c.doubts.WithLabelValues(label).Inc()
		}
		if e.Outcome == report.OutcomeUnfinished {
			c.found.WithLabelValues(label).Inc()
		}
	case event.KindWatch:
		c.unfinished.Set(float64(e.Count))
		c.oldest.Set(e.Duration.Seconds())
		c.watched.SetToCurrentTime()
	case event.KindBacklog:
		stalled := 0.0
		if e.Outcome == report.OutcomeStalled {
			stalled = 1
		}
		c.due.WithLabelValues(label).Set(float64(e.Count))
		c.late.WithLabelValues(label).Set(e.Duration.Seconds())
		c.stalled.WithLabelValues(label).Set(stalled)
	default:
		c.outcomes.WithLabelValues(kind, label, e.Outcome).Inc()
		if e.Waited > 0 {
			c.waits.WithLabelValues(kind, label).Observe(e.Waited.Seconds())
		}
		if held := e.Duration - e.Waited; held > 0 {
			c.holds.WithLabelValues(kind, label).Observe(held.Seconds())
		}
		// rate() cannot see a counter's first step, and the first doubt is the one to alert on.
		if e.Kind == event.KindJob || e.Kind == event.KindIdempotency {
			c.doubts.WithLabelValues(label)
		}
	}
}

func (c *Collector) observeStore(e event.Event) {
	switch e.Outcome {
	case report.OutcomeError:
		if e.Label == report.LabelSQL {
			c.sqlErrors.Inc()
		} else {
			c.redisErrors.Inc()
		}
	case report.OutcomeWriteDeferred:
		c.pending.Inc()
	case report.OutcomeWriteLanded:
		c.pending.Dec()
	case report.OutcomeWriteDropped:
		c.pending.Dec()
		c.dropped.Inc()
	}
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, collector := range c.all {
		collector.Describe(descriptions)
	}
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(metrics chan<- prometheus.Metric) {
	for _, collector := range c.all {
		collector.Collect(metrics)
	}
}
