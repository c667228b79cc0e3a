package dialecttest

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
	"github.com/ginonce/ginonce/internal/sql/schema"
	"github.com/ginonce/ginonce/internal/testing/redistest"
)

// Open creates the tables in a database, and returns a pool on it that is closed at the end.
func Open(t *testing.T, db *sql.DB) (*pool.Pool, schema.Tables) {
	var tables schema.Tables
	config := dialect.Config{Reporter: report.New(), Timeout: redistest.Timeout}
	config.Logger = slog.New(slog.DiscardHandler)
	p, err := pool.Open(t.Context(), db, config, func(ctx context.Context) (_ dialect.Connections, _ dialect.Server, err error) {
		tables, err = schema.Prepare(ctx, db, schema.Config{Config: config, Table: schema.DefaultTable, Migrate: true})
		return tables.Dialect, tables.Server, err
	})
	require.NoError(t, errors.Join(err, tables.NoJobs, tables.NoLocks, tables.NoInbox))
	t.Cleanup(p.Close)
	t.Cleanup(p.Stop)
	return p, tables
}
