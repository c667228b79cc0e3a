package main

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/sqlstore"
)

// batchesOnPostgreSQL counts keys. Each is one row of the work's, and a batch inserts its rows with one statement.
func (b *bench) batchesOnPostgreSQL() {
	const insertAll = "INSERT INTO entries SELECT unnest(string_to_array($1, ' '))"
	d := sqltest.StartPostgreSQL(b).NewDatabase(b)
	db, store := b.openSQL(d)
	insertOne := inserting(d)

	batch := func(ctx context.Context, keys []string) error {
		return once.DoBatch(ctx, store, keys, func(ctx context.Context, fresh []string) error {
			_, err := sqlstore.Tx(ctx).ExecContext(ctx, insertAll, strings.Join(fresh, " "))
			return err
		}, once.InTx())
	}
	loop := func(ctx context.Context, keys []string) (err error) {
		for i := 0; i < len(keys) && err == nil; i++ {
			_, err = once.Do(ctx, store, keys[i], func(ctx context.Context) (bool, error) { return true, insertOne(ctx, keys[i]) }, once.InTx())
		}
		return err
	}
	bare := func(ctx context.Context, keys []string) error {
		return inBareTransaction(ctx, db, insertAll, strings.Join(keys, " "))
	}
	b.race(1, func() {}, ofKeys("ginonce DoBatch", 100, batch), ofKeys("a loop of Do", 100, loop), ofKeys("bare transaction", 100, bare))
	b.race(1, func() {}, ofKeys("ginonce DoBatch", 10_000, batch), ofKeys("bare transaction", 10_000, bare))
}

func ofKeys(name string, n int, work func(ctx context.Context, keys []string) error) contender {
	return contender{name: fmt.Sprintf("%s, %d keys", name, n), units: n, work: func(ctx context.Context, prefix string) error {
		keys := make([]string, n)
		for i := range keys {
			keys[i] = prefix + "-" + strconv.Itoa(i)
		}
		return work(ctx, keys)
	}}
}

func inBareTransaction(ctx context.Context, db *sql.DB, statement string, args ...any) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, statement, args...); err != nil {
		return err
	}
	return tx.Commit()
}
