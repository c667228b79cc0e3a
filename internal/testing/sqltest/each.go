package sqltest

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

// shared holds the servers that a package's tests share.
var shared struct {
	redistest.Program
	sync.Mutex
	servers map[string]*Server
}

// lasting is a test whose clean-ups wait for the end of the package.
type lasting struct{ *testing.T }

func (lasting) Cleanup(fn func()) { shared.Cleanup(fn) }

type withServers struct{ *testing.M }

func (m withServers) Run() int {
	defer shared.Close()
	return m.M.Run()
}

// Main is testkit.Main for a package that uses Each.
func Main(m *testing.M) {
	shared.servers = map[string]*Server{}
	testkit.Main(withServers{m})
}

func sharedServer(t *testing.T, name string, start func(redistest.T) *Server) *Server {
	shared.Lock()
	defer shared.Unlock()
	if shared.servers[name] == nil {
		shared.servers[name] = start(lasting{t})
	}
	return shared.servers[name]
}

func postgreSQL(t *testing.T) *Server {
	return sharedServer(t, "PostgreSQL", func(t redistest.T) *Server { return StartPostgreSQL(t, "max_connections=300") })
}

// NewPostgreSQL is for a test that cannot run beside others, as those of Each do.
func NewPostgreSQL(t *testing.T) Database {
	Wanted(t, "PostgreSQL")
	return postgreSQL(t).NewDatabase(t)
}

func pgBouncer(t *testing.T) *Server {
	behind := postgreSQL(t)
	return sharedServer(t, "PgBouncer", func(t redistest.T) *Server { return StartPgBouncer(t, behind) })
}

var databases = map[string]func(*testing.T) Database{
	"SQLite": func(t *testing.T) Database { return NewSQLite(t, "") },
	"SQLite WAL": func(t *testing.T) Database {
		return NewSQLite(t, "?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)")
	},
	"PostgreSQL": func(t *testing.T) Database { return postgreSQL(t).NewDatabase(t) },
	"PostgreSQL pq": func(t *testing.T) Database {
		d := postgreSQL(t).NewDatabase(t)
		d.Driver = "postgres"
		return d
	},
	"PgBouncer":  func(t *testing.T) Database { return pgBouncer(t).NewDatabase(t) },
	"pgx":        func(t *testing.T) Database { return postgreSQL(t).NewDatabase(t).OnPgxpool() },
	"pgx pooled": func(t *testing.T) Database { return pgBouncer(t).NewDatabase(t).OnPgxpool() },
	"MySQL": func(t *testing.T) Database {
		return sharedServer(t, "MySQL", func(t redistest.T) *Server { return StartMySQL(t) }).NewDatabase(t)
	},
	"MariaDB": func(t *testing.T) Database { // in German, since errors must be told by their codes
		return sharedServer(t, "MariaDB", func(t redistest.T) *Server { return StartMariaDB(t, "--lc-messages=de_DE") }).NewDatabase(t)
	},
}

// Wanted skips a test unless the variable DATABASES, a pattern, is empty or matches name.
func Wanted(t *testing.T, name string) {
	if !regexp.MustCompile(os.Getenv("DATABASES")).MatchString(name) {
		t.Skip("skipped: DATABASES leaves it out")
	}
}

// Each runs a test on every database whose name matches a pattern. The empty one leaves out those of pgxstore, unless
// DATABASES names them: above the back end they differ from PostgreSQL and PgBouncer only in who lends the connections.
func Each(t *testing.T, pattern string, test func(t *testing.T, d Database)) {
	if pattern == "" && !strings.Contains(os.Getenv("DATABASES"), "pgx") {
		pattern = "^[^p]"
	}
	for name, create := range databases {
		if regexp.MustCompile(pattern).MatchString(name) {
			t.Run(name, func(t *testing.T) {
				Wanted(t, name)
				t.Parallel()
				test(t, create(t))
			})
		}
	}
}

// Patient is for a test whose calls queue behind each other. By default a store refuses new work that has queued for
// 750 ms, which a busy machine can use up.
var Patient = sqlstore.WithTimeout(4 * redistest.Timeout)

// Open opens a store on db that remembers its log and events, and is closed when the test ends.
func Open(t testing.TB, db *sql.DB, opts ...sqlstore.Option) *testkit.Store {
	t.Helper()
	s := &testkit.Store{}
	store, err := OpenStore(context.Background(), db, append(opts, sqlstore.WithLogger(s.Logger()), sqlstore.WithObserver(s.Observe))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() }) // tests that break the database leave writes pending
	s.Records = store
	return s
}

// Fixture is a store of any kind, and ways around it. Its keys are as Redis has them.
type Fixture struct {
	*testkit.Store
	Another func(*testing.T) *testkit.Store // opens a second store on the same data
	Keys    func() []string
	Get     func(key string) string
	Set     func(key, value string)
	SetTTL  func(key string, ttl time.Duration)
}

const keyPrefix = "ginonce:record:"

// TTL returns a record's time to live.
func (p *Fixture) TTL(key string) time.Duration {
	r, err := runner.Of(p.Records).Read(context.Background(), strings.TrimPrefix(key, keyPrefix))
	if err != nil {
		return 0
	}
	return r.TTL
}

// OnRedis returns a Redis as a Fixture.
func OnRedis(r *testkit.Redis) *Fixture {
	ctx := context.Background()
	return &Fixture{
		Store: r.Store, Keys: r.Keys, Get: r.Get,
		Another: func(t *testing.T) *testkit.Store { return testkit.Open(t, r.URL) },
		Set:     func(key, value string) { r.Client.Set(ctx, key, value, r.TTL(key)) },
		SetTTL:  func(key string, ttl time.Duration) { r.Client.PExpire(ctx, key, ttl) },
	}
}

// OnSQL returns a database as a Fixture.
func OnSQL(t *testing.T, d Database, opts ...sqlstore.Option) *Fixture {
	db := d.Connect(t, 8)
	p := &Fixture{Store: Open(t, db, opts...), Another: func(t *testing.T) *testkit.Store { return Open(t, d.Connect(t, 4), opts...) }}
	name := func(key string) []byte { return []byte(strings.TrimPrefix(key, keyPrefix)) }
	const byName = " WHERE part = 0 AND name = ?"
	p.Keys = func() (keys []string) {
		for _, name := range d.Column(t, db, "SELECT name FROM ginonce_records WHERE kind < 2") {
			keys = append(keys, keyPrefix+name)
		}
		return keys
	}
	p.Get = func(key string) string {
		return strings.Join(d.Column(t, db, "SELECT value FROM ginonce_records"+byName, name(key)), "")
	}
	p.Set = func(key, value string) {
		d.Exec(t, db, "UPDATE ginonce_records SET value = ?"+byName, []byte(value), name(key))
	}
	p.SetTTL = func(key string, ttl time.Duration) {
		d.Exec(t, db, "UPDATE ginonce_records SET expires = ? WHERE name = ?", time.Now().Add(ttl).UnixMilli(), name(key))
	}
	return p
}

// Exec runs a statement, and outlasts an SQLite that is busy.
func (d Database) Exec(t testing.TB, db *sql.DB, statement string, args ...any) {
	t.Helper()
	withRetries(t, func() error {
		_, err := db.ExecContext(context.Background(), d.SQL(statement), args...)
		return err
	})
}

// Column is Exec for a query of one column.
func (d Database) Column(t testing.TB, db *sql.DB, query string, args ...any) (values []string) {
	t.Helper()
	withRetries(t, func() error {
		rows, err := db.QueryContext(context.Background(), d.SQL(query), args...)
		if err != nil {
			return err
		}
		defer func() { _ = rows.Close() }()
		for values = nil; rows.Next() && err == nil; {
			values = append(values, "")
			err = rows.Scan(&values[len(values)-1])
		}
		return errors.Join(err, rows.Err())
	})
	return values
}

func withRetries(t testing.TB, try func() error) {
	t.Helper()
	var err error
	redistest.Await(t, "the database is free", func() bool {
		err = try()
		return err == nil || !strings.Contains(err.Error(), "SQLITE_BUSY")
	})
	require.NoError(t, err)
}

// Everywhere runs a test on every kind of store.
func Everywhere(t *testing.T, test func(t *testing.T, p *Fixture)) { everywhere(t, test) }

// Patiently is Everywhere with the option Patient.
func Patiently(t *testing.T, test func(t *testing.T, p *Fixture)) { everywhere(t, test, Patient) }

func everywhere(t *testing.T, test func(t *testing.T, p *Fixture), opts ...sqlstore.Option) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) { test(t, OnRedis(r)) })
	Each(t, "", func(t *testing.T, d Database) { test(t, OnSQL(t, d, opts...)) })
}
