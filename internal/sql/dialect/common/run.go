package common

import (
	"context"
	"database/sql"
	"errors"
	"reflect"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// Run is dialect.Connections.Run for a server whose defaults are fit for the store's own statements.
func Run(ctx context.Context, conn *sql.Conn, access dialect.Access, op dialect.Op) (any, error) {
	if access == dialect.WritesAtomically {
		return InTx(ctx, conn, sql.LevelDefault, op)
	}
	return op(ctx, conn)
}

// Bounded implements dialect.Connections, for a driver that may wait for a silent server whatever its context says.
func (*Tables) Bounded(ctx context.Context, fn func() (any, error), late func()) (any, error) {
	type outcome struct {
		result any
		err    error
	}
	done := make(chan outcome)
	go func() {
		result, err := fn()
		select {
		case done <- outcome{result, err}:
		case <-ctx.Done():
			if err == nil && late != nil {
				late()
			}
		}
	}()
	select {
	case o := <-done:
		if o.err == nil || ctx.Err() == nil {
			return o.result, o.err
		}
	case <-ctx.Done():
	}
	return nil, ctx.Err()
}

// InTx runs op in a transaction.
func InTx(ctx context.Context, conn *sql.Conn, level sql.IsolationLevel, op dialect.Op) (any, error) {
	tx, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		return nil, err
	}
	result, err := op(ctx, tx)
	if err != nil {
		_ = tx.Rollback() // if that fails, the connection has gone and taken the transaction with it
		return nil, err
	}
	return result, tx.Commit()
}

// Count runs a statement, and returns how many rows it has changed.
func Count(ctx context.Context, conn dialect.Conn, statement string, args ...any) (int, error) {
	result, err := conn.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	n, err := result.RowsAffected()
	return int(n), err
}

// Exec is Count on a connection of db.
func Exec(db dialect.DB, statement string, args ...any) (int, error) {
	return dialect.Run(db, dialect.Writes, func(ctx context.Context, conn dialect.Conn) (int, error) {
		return Count(ctx, conn, statement, args...)
	})
}

// ExecAll runs statements in turn, until one fails.
func ExecAll(ctx context.Context, conn dialect.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// Each runs a query, and calls visit after it has scanned a row into the targets.
func Each(ctx context.Context, conn dialect.Conn, statement string, args []any, visit func(), targets ...any) error {
	rows, err := conn.QueryContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		visit()
	}
	return rows.Err()
}

// Query returns the rows of a query. Columns gives the places in a T to which a row is scanned.
func Query[T any](db dialect.DB, access dialect.Access, statement string, args []any, columns func(*T) []any) ([]T, error) {
	return dialect.Run(db, access, func(ctx context.Context, conn dialect.Conn) (rows []T, err error) {
		var row T
		err = Each(ctx, conn, statement, args, func() { rows = append(rows, row) }, columns(&row)...)
		return rows, err
	})
}

// OneColumn is the columns of a Query that has only one.
func OneColumn[T any](value *T) []any { return []any{value} }

// Written runs a statement that returns a key for each row that it has written, and reports which items have those keys.
func Written[T any, K comparable](db dialect.DB, statement string, args []any, items []T, key func(T) K) ([]bool, error) {
	keys, err := Query(db, dialect.Writes, statement, args, OneColumn[K])
	found := SetOf(keys)
	return Map(items, func(item T) bool { return found[key(item)] }), err
}

// SetOf has true for each key.
func SetOf[K comparable](keys []K) map[K]bool {
	set := make(map[K]bool, len(keys))
	for _, key := range keys {
		set[key] = true
	}
	return set
}

// NumberIn returns the first of the named fields that an error in the chain has, or 0.
// The drivers of MySQL and SQLite give their codes through no method that they share.
func NumberIn(err error, names ...string) int64 {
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

// Chosen returns the items whose mark is true.
func Chosen[T any](items []T, marks []bool) (chosen []T) {
	for i, isChosen := range marks {
		if isChosen {
			chosen = append(chosen, items[i])
		}
	}
	return chosen
}
