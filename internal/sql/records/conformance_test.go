package records_test

import (
	"testing"

	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, ".", func(t *testing.T, d sqltest.Database) {
		recordtest.Run(t, runner.Of(sqltest.Open(t, d.Connect(t, 8), sqlstore.WithTable("order"), sqltest.Patient).Records).Backend)
	})
}

func TestConformanceUnderASecret(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "WAL|^PostgreSQL$|MariaDB", func(t *testing.T, d sqltest.Database) {
		recordtest.Run(t, runner.Of(sqltest.Open(t, d.Connect(t, 8), sqlstore.WithSecret(make([]byte, 32)), sqltest.Patient).Records).Backend)
	})
}

func TestConformanceWhereTheServersDefaultsAreStrictOrLazy(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|pgx)$", func(t *testing.T, d sqltest.Database) {
		d.DSN += "&default_transaction_isolation=serializable&synchronous_commit=off&default_query_exec_mode=simple_protocol"
		recordtest.Run(t, runner.Of(sqltest.Open(t, d.Connect(t, 8), sqltest.Patient).Records).Backend)
	})
	sqltest.Each(t, "^MySQL$", func(t *testing.T, d sqltest.Database) {
		d.DSN += "?transaction_isolation='SERIALIZABLE'&interpolateParams=true&clientFoundRows=true&sql_mode='ANSI'"
		recordtest.Run(t, runner.Of(sqltest.Open(t, d.Connect(t, 8), sqltest.Patient).Records).Backend)
	})
}
