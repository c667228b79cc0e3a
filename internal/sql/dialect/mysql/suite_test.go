package mysql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"strings"
	"testing"

	"github.com/ginonce/ginonce/internal/testing/dialecttest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

func TestDialect(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^M", func(t *testing.T, d sqltest.Database) { dialecttest.Run(t, d.Connect(t, 4)) })
}

// oldServer is a server that knows neither JSON_TABLE nor SKIP LOCKED.
type oldServer struct {
	base driver.Driver
	dsn  string
}

func (o oldServer) Driver() driver.Driver { return o.base }

func (o oldServer) Connect(context.Context) (driver.Conn, error) {
	conn, err := o.base.Open(o.dsn)
	return withoutSets{conn}, err
}

type withoutSets struct{ driver.Conn }

func (w withoutSets) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	return w.Conn.(driver.ExecerContext).ExecContext(ctx, unknown.Replace(text), args)
}

func (w withoutSets) Prepare(text string) (driver.Stmt, error) {
	return w.Conn.Prepare(unknown.Replace(text))
}

var unknown = strings.NewReplacer("JSON_TABLE", "NO_SUCH_TABLE", "SKIP LOCKED", "NO SUCH CLAUSE")

func TestDialectOfAnOldServer(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^M", func(t *testing.T, d sqltest.Database) {
		db := sql.OpenDB(oldServer{base: d.Connect(t, 1).Driver(), dsn: d.DSN})
		defer func() { _ = db.Close() }()
		dialecttest.RunSkippingSets(t, db)
	})
}
