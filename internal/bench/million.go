package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

const few, many = 10_000, 1_000_000

// These show what finished records cost claims, listings and clean-up.

func (b *bench) millionOnRedis() {
	defer muteLog()()
	for name, url := range map[string]func() string{
		"Redis":   func() string { return redistest.Start(b).URL() },
		"Cluster": func() string { return redistest.StartCluster(b, false).URL() },
	} {
		b.amongFinished(name, crowd, func(n int) once.Store {
			store := b.open(url())
			b.finishJobs(store, n)
			return store
		})
		b.Close()
	}
}

func (b *bench) millionOnPostgreSQL() {
	defer muteLog()()
	var db *sql.DB // in the end, those of the million
	var store once.Store
	b.amongFinished("PostgreSQL", sqlCrowd, func(n int) once.Store {
		db, store = b.openSQL(sqltest.StartPostgreSQL(b).NewDatabase(b))
		b.finishJobs(store, 1)
		b.copyFinishedRow(db, n)
		return store
	})

	_, err := db.Exec("UPDATE ginonce_records SET expires = 1 WHERE kind = 1 AND version = 0")
	b.Check(err)
	expired := func() (n float64) {
		b.Check(db.QueryRow("SELECT count(*) FROM ginonce_records WHERE kind = 1 AND expires = 1").Scan(&n))
		return n
	}
	before, began := expired(), time.Now()
	during := b.run(jobs("", store), sqlCrowd, 25*b.span)
	fmt.Printf("PostgreSQL, once a million have expired: %.0f jobs a second (p99 %.1f ms), while clean-up deletes %.0f rows a second\n",
		during.rate, during.p99, (before-expired())/time.Since(began).Seconds())
}

// muteLog is for jobs that are meant to fail.
func muteLog() (restore func()) {
	before := slog.Default()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	return func() { slog.SetDefault(before) }
}

func jobs(name string, store once.Store, opts ...once.Option) contender {
	return contender{name: name, work: func(ctx context.Context, key string) error {
		_, err := once.Do(ctx, store, key, noEffect, opts...)
		return err
	}}
}

func (b *bench) finishJobs(store once.Store, n int) {
	var done atomic.Int64
	c := jobs("", store)
	for done.Load() < int64(n) {
		b.run(contender{work: func(ctx context.Context, key string) error {
			if done.Add(1) > int64(n) {
				return nil
			}
			return c.work(ctx, key)
		}}, min(n, crowd), 50*time.Millisecond)
	}
}

// copyFinishedRow marks its copies with the version 0.
func (b *bench) copyFinishedRow(db *sql.DB, n int) {
	_, err := db.Exec(`INSERT INTO ginonce_records SELECT sha256(name || int4send(i)), 0, 1, name || int4send(i), NULL, 0, 0, expires + i, value
		FROM (SELECT * FROM ginonce_records WHERE kind = 1 LIMIT 1) one, generate_series(1, $1::int) i`, n)
	b.Check(err)
	_, err = db.Exec("CHECKPOINT") // as PostgreSQL would have while so many came
	b.Check(err)
}

// amongFinished compares two stores, which filled returns with n finished records.
func (b *bench) amongFinished(name string, callers int, filled func(n int) once.Store) {
	small, large := filled(few), filled(many)
	b.listings(fmt.Sprint(name, " among ", few), small)
	b.listings(fmt.Sprint(name, " among ", many), large)

	brief := once.WithRetention(time.Second) // so that the measuring adds few
	watched := jobs("the same, watched every 100 ms", large, brief)
	work := watched.work
	var watching atomic.Bool
	watched.work = func(ctx context.Context, key string) error {
		if !watching.Swap(true) {
			go func() { _ = once.Watch(ctx, large, 100*time.Millisecond, nil) }() // until this run ends
		}
		return work(ctx, key)
	}
	b.race(callers, func() { watching.Store(false) }, jobs(fmt.Sprint("jobs among ", many), large, brief), watched, jobs(fmt.Sprint("jobs among ", few), small, brief))
}

func (b *bench) listings(name string, store once.Store) {
	ctx := context.Background()
	for i := range 10 {
		_, _ = once.Do(ctx, store, fmt.Sprint("doubt ", i), func(context.Context) (int, error) { return 0, errors.ErrUnsupported })
	}
	round := b.median(func() {
		for _, err := range operator.On(runner.Of(store)).Pages(ctx, "") {
			b.Check(err)
		}
	})
	began := time.Now()
	_, err := once.ListInDoubt(ctx, store)
	b.Check(err)
	fmt.Printf("%s: a round of Watch %.2f ms, ListInDoubt %.1f ms\n", name, round, milliseconds(time.Since(began)))
}

func (b *bench) median(do func()) float64 {
	var took []float64
	for range b.rounds {
		began := time.Now()
		do()
		took = append(took, milliseconds(time.Since(began)))
	}
	return quantile(took, 0.5)
}
