package records

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
)

var errNoTx = errors.New("sqlstore: there is no open transaction here; give the option InTx to the guard, job or step")

// The statements that would end the transaction. MySQL also commits before those that change the schema.
const leading = `(?is)^(\s|;|--[^\n]*|#[^\n]*|/\*.*?\*/)*`

var (
	endsTransaction = regexp.MustCompile(leading + `(commit|end|abort|begin|start|rollback|xa|prepare\s+transaction)\b`)
	endsLast        = regexp.MustCompile(`(?i);\s*(commit|rollback)[\s;]*$`)
	commitsOnMySQL  = regexp.MustCompile(leading +
		`(create|drop|alter|rename|truncate|lock|unlock|grant|revoke|analyze|optimize|repair|check|flush|reset|set\b.*\bautocommit)\b`)
	harmless = regexp.MustCompile(leading + `(rollback(\s+work|\s+transaction)?\s+to|(create|drop)\s+temporary)\b`)
	ordinary = regexp.MustCompile(`(?i)^\s*(select|insert|update|delete|with)\s`)
)

func (d Dialect) wouldEnd(statement string) bool {
	if strings.Contains(statement, ";") && endsLast.MatchString(statement) {
		return true
	}
	return !ordinary.MatchString(statement) && !harmless.MatchString(statement) &&
		(endsTransaction.MatchString(statement) || d == MySQL && commitsOnMySQL.MatchString(statement))
}

// Querier is the work's way into its transaction. Run may be nil.
type Querier struct{ run *record.Run }

// QuerierOf returns the Querier of the work that ctx belongs to.
func QuerierOf(ctx context.Context) Querier { return Querier{record.RunOf(ctx)} }

func (t *Tx) self() *Tx { return t }

// use runs one statement of the work's, unless the transaction is over or the statement would end it.
func use[T any](ctx context.Context, q Querier, statement string, run func(context.Context, *Tx) (T, error)) (result T, err error) {
	open, ok := q.run.Tx().(interface{ self() *Tx })
	if !ok {
		return result, errNoTx
	}
	t := open.self()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.broken == nil && t.store.dialect.wouldEnd(statement) {
		t.broken = fmt.Errorf("%.40q would end the transaction of InTx, which must commit with its record", statement)
	}
	if err := t.checkOpen(); err != nil {
		return result, fmt.Errorf("sqlstore: %w", err)
	}
	result, err = run(q.run.Within(ctx), t)
	if closer, ok := any(result).(io.Closer); ok && err == nil {
		t.closers = append(t.closers, closer)
	}
	return result, err
}

// ExecContext is as on sql.Tx.
func (q Querier) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return use(ctx, q, query, func(ctx context.Context, t *Tx) (sql.Result, error) { return t.tx.ExecContext(ctx, query, args...) })
}

// QueryContext is as on sql.Tx.
func (q Querier) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return use(ctx, q, query, func(ctx context.Context, t *Tx) (*sql.Rows, error) { return t.tx.QueryContext(ctx, query, args...) })
}

// QueryRowContext is as on sql.Tx.
func (q Querier) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	row, err := use(ctx, q, query, func(ctx context.Context, t *Tx) (*sql.Row, error) {
		return t.tx.QueryRowContext(ctx, query, args...), nil
	})
	if err != nil { // only a database can make a row with an error
		failing := sql.OpenDB(relay{err: err})
		defer func() { _ = failing.Close() }()
		return failing.QueryRowContext(context.Background(), query)
	}
	return row
}

// PrepareContext is as on sql.Tx.
func (q Querier) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return use(ctx, q, query, func(ctx context.Context, t *Tx) (*sql.Stmt, error) {
		if t.store.dialect != SQLite {
			return t.tx.PrepareContext(ctx, query)
		}
		checked := sql.OpenDB(relay{querier: q})
		t.closers = append(t.closers, checked)
		return checked.PrepareContext(ctx, query)
	})
}
