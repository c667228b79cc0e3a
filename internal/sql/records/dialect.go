package records

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/ginonce/ginonce/internal/outage"
)

// Dialect names a family of databases.
type Dialect string

// The dialects. MySQL is MariaDB's too.
const (
	PostgreSQL Dialect = "postgresql"
	MySQL      Dialect = "mysql"
	SQLite     Dialect = "sqlite"
)

var dialects = map[Dialect]func() dialect{
	PostgreSQL: func() dialect { return &postgreSQL{} },
	MySQL:      func() dialect { return &mySQL{} },
	SQLite:     func() dialect { return sqlite{} },
}

// dialect is all that differs between the databases. A store has one of its own.
type dialect interface {
	// inspect refuses a server on which records would not be safe. It comes before all but schema and isConflict.
	inspect(ctx context.Context, conn *sql.Conn, config Config) (server, error)
	// schema returns the statements that create a table.
	schema(table string) []string
	dueSchema(table string) []string
	lockDialect
	// locate refuses a table whose rows would not commit, last, or exclude each other. It returns a
	// quoted name that means this table wherever the work's statements have taken the session.
	locate(ctx context.Context, db *sql.DB, conn *sql.Conn, table string) (string, error)
	statements(table string) *statements
	// isConflict reports whether a statement had no effect, and may succeed if it is sent again.
	// It goes by codes, because messages are translated, and knows no driver by name.
	isConflict(err error) bool
	// begin opens the work's transaction.
	begin(ctx context.Context, conn connection, q *statements, level sql.IsolationLevel, tx marker) (session, error)
}

// server is what the store must know of a database.
type server struct {
	quoteMark    string
	connections  int // how many it allows this user
	maxValue     int // zero if it has no limit worth knowing
	singleWriter bool
	nestsQueries bool               // a connection takes a statement while the rows of another are open
	insertsFirst bool               // a claim need not look first, because its insert waits for no lock
	pipelines    bool               // see pipeline.go
	inlines      bool               // see inline.go
	ownIsolation sql.IsolationLevel // for the store's own statements, if the server's default is unfit
	lockSchema   []string           // statements that keep other servers from creating the table at the same time
	// mayBeStale reports whether a statement has failed only because its connection has an outdated schema. It may be nil.
	mayBeStale func(error) bool
	// claimMany makes a batch of claims, where statements.insertManyLazily cannot. It may be nil.
	claimMany func(ctx context.Context, conn querier, q *statements, batch []*batched) (owners []string, err error)
}

// session is the work's transaction in one dialect. It sees to it that the work cannot commit by itself unseen,
// and that nothing is written once the transaction has gone. It is used by one goroutine at a time.
//
// An error from allow, refused or reclaim means that the transaction must not commit.
type session interface {
	// allow comes before each of the work's statements.
	allow(ctx context.Context, text string) error
	// refused hears of a statement that has failed, the work's or the store's.
	refused(err error) error
	// reclaim comes after the work. It returns the statements with which to change the record.
	reclaim(ctx context.Context) (*ownersWrites, error)
	commit(ctx context.Context) error
	rollback(ctx context.Context) error
	// committedApart reports whether some of the work's writes may last whatever becomes of the transaction.
	committedApart() bool
	// reset undoes what would outlast the transaction. After an error the connection is dropped.
	reset(ctx context.Context) error
}

var (
	errReadOnly   = errors.New("the database is read-only; connect to its primary")
	errWouldEnd   = errors.New("the statement would end the transaction of InTx, which must commit with its record")
	errRolledBack = errors.New("the database has rolled the transaction back")
)

// detect asks the database what it is.
func detect(ctx context.Context, conn *sql.Conn) (dialect, error) {
	var version string
	err := conn.QueryRowContext(ctx, "SELECT version()").Scan(&version)
	if err != nil {
		sqliteErr := conn.QueryRowContext(ctx, "SELECT sqlite_version()").Scan(&version)
		if sqliteErr == nil || (sqlite{}).isConflict(sqliteErr) {
			return sqlite{}, nil
		}
		return nil, fmt.Errorf("%w: %w", outage.ErrUnavailable, withPoolerCure(err))
	}
	switch {
	case strings.HasPrefix(version, "PostgreSQL"):
		return &postgreSQL{}, nil
	case version != "" && version[0] >= '0' && version[0] <= '9':
		return &mySQL{}, nil
	}
	return nil, fmt.Errorf("the database %.60q is not PostgreSQL, MySQL, MariaDB or SQLite", version)
}

// numberIn returns the first of the named fields that an error in the chain has, or 0.
func numberIn(err error, names ...string) int64 {
	for ; err != nil; err = errors.Unwrap(err) {
		value := reflect.Indirect(reflect.ValueOf(err))
		for _, name := range names {
			if value.Kind() != reflect.Struct {
				break
			}
			switch field := value.FieldByName(name); {
			case field.CanInt():
				return field.Int()
			case field.CanUint():
				return int64(field.Uint())
			}
		}
	}
	return 0
}
