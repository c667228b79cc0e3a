package main

import (
	"context"
	"crypto/rand"
	"database/sql"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

// locksOnPostgreSQL waits for the disk at each claim. ginonce does not at a release, so the lease row is measured both ways.
func (b *bench) locksOnPostgreSQL() {
	db, store := b.openSQL(sqltest.StartPostgreSQL(b).NewDatabase(b))
	_, err := db.Exec("CREATE TABLE leases (k TEXT PRIMARY KEY, owner TEXT NOT NULL, expires TIMESTAMPTZ NOT NULL)")
	b.Check(err)
	contenders := []contender{
		{name: "ginonce", work: func(ctx context.Context, key string) error {
			lease, err := lock.TryAcquire(ctx, store, key)
			if err != nil {
				return err
			}
			return lease.Release()
		}},
		leaseRow("plain lease row", db, " AND set_config('synchronous_commit', 'off', true) <> ''"),
		leaseRow("the same, whose DELETE waits for the disk", db, ""),
	}
	b.race(sqlCrowd, func() {}, contenders...)
	b.race(1, func() {}, contenders...)
}

func leaseRow(name string, db *sql.DB, releaseSetting string) contender {
	release := "DELETE FROM leases WHERE k = $1 AND owner = $2" + releaseSetting
	return contender{name: name, work: func(ctx context.Context, key string) error {
		owner := rand.Text()
		_, err := db.ExecContext(ctx, "INSERT INTO leases VALUES ($1, $2, now() + interval '10 seconds')", key, owner)
		if err == nil {
			_, err = db.ExecContext(ctx, release, key, owner)
		}
		return err
	}}
}
