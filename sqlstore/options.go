package sqlstore

import (
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/seal"
	"github.com/ginonce/ginonce/internal/sql/records"
	"github.com/ginonce/ginonce/internal/sql/schema"
)

// Option configures a store.
type Option struct {
	apply func(*records.Config)
	err   error
}

// WithTable names the table, perhaps as "schema.table", in a-z, 0-9 and _. The default is ginonce_records.
// Stores whose tables have different names give different provider keys.
func WithTable(name string) Option { return Option{apply: func(c *records.Config) { c.Table = name }} }

// WithoutMigration has [Open] check the table, and never create or upgrade it. See [Schema].
func WithoutMigration() Option { return Option{apply: func(c *records.Config) { c.Migrate = false }} }

// WithTimeout bounds each of the store's own calls: a statement, a commit, or the wait for a
// connection. The default is 3 seconds. New work waits a quarter of it for a full pool. The work's own queries go by its context.
func WithTimeout(d time.Duration) Option {
	return Option{apply: func(c *records.Config) { c.Timeout = d }}
}

// WithIsolation sets the level of transactions whose work names none. The default is the database's.
func WithIsolation(level sql.IsolationLevel) Option {
	return Option{apply: func(c *records.Config) { c.Isolation = level }}
}

// WithSecret encrypts records under current: answers, inputs, results and the texts of failures. Keys, labels and
// notes stay readable. The older secrets only open. Each must be random, and have 32 bytes or more.
//
// A server that lacks a record's secret refuses its work, and leaves it as it is. So to rotate, first give
// every server the new secret as an older one, and then make it the current one.
//
// A record from before the first secret is sealed when its work next goes on. Workers leave a job that they cannot
// open to other servers. Without a secret, only a retry can tell that a whole record was moved from another key.
func WithSecret(current []byte, older ...[]byte) Option {
	secrets, err := seal.NewSecrets(current, older)
	return Option{apply: func(c *records.Config) { c.Codec.Secrets = secrets }, err: err}
}

// WithLogger sets where lines that need a person go. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return Option{apply: func(c *records.Config) { c.Logger = logger }}
}

// WithObserver adds a function that hears every event. It must be quick, and safe for concurrent use.
func WithObserver(observe func(event.Event)) Option {
	return Option{apply: func(c *records.Config) { c.Observers = append(c.Observers, observe) }}
}

// WithTracer has a tracer follow the store's requests, jobs, steps and locks. See package tracing.
func WithTracer(tracer event.Tracer) Option {
	return Option{apply: func(c *records.Config) { c.Tracer = tracer }}
}

func configure(opts []Option) (records.Config, error) {
	c := records.Config{Reporter: report.New(), Table: schema.DefaultTable, Timeout: 3 * time.Second, Migrate: true}
	for _, opt := range opts {
		if opt.err != nil {
			return c, opt.err
		}
		opt.apply(&c)
	}
	switch {
	case c.Timeout <= 0:
		return c, fmt.Errorf("WithTimeout: %v is not positive", c.Timeout)
	case c.Logger == nil:
		return c, errors.New("WithLogger: the logger is nil")
	case slices.ContainsFunc(c.Observers, func(observe func(event.Event)) bool { return observe == nil }):
		return c, errors.New("WithObserver: the function is nil")
	}
	return c, errors.Join(record.CheckIsolation(int(c.Isolation)), schema.CheckTable(c.Table))
}
