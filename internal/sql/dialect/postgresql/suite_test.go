package postgresql_test

import (
	"testing"

	"github.com/ginonce/ginonce/internal/testing/dialecttest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

func TestDialect(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(PostgreSQL|PgBouncer)", func(t *testing.T, d sqltest.Database) { dialecttest.Run(t, d.Connect(t, 4)) })
}
