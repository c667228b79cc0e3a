package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

// keySets turn a fresh key into one of a set.
var keySets = []struct {
	name string
	key  func(fresh string) string
}{
	{"100 hot keys", func(string) string { return strconv.Itoa(rand.IntN(100)) }},
	{"one hot key", func(string) string { return "hot" }},
	{"a million cold keys", func(string) string { return strconv.Itoa(rand.IntN(many)) }},
}

func empty(context.Context, int) (bool, error) { return true, nil }

// triggers times only the calls, on both sides: no worker runs.
func (b *bench) triggers() {
	latest, unique := once.Define("latest", empty, once.Latest()), once.Define("unique", empty, once.Unique(time.Hour))
	starting := func(name string, job *once.Job[int, bool], store once.Store, keyOf func(string) string) contender {
		return contender{name: name, work: func(ctx context.Context, key string) error { return job.Start(ctx, store, keyOf(key), 1) }}
	}
	d, server := sqltest.StartPostgreSQL(b).NewDatabase(b), redistest.Start(b)
	_, onSQL := b.openSQL(d)
	onRedis, client, theirs := b.open(server.URL()), b.client(server.Addr), b.riverClient(d, &river.Config{})
	for _, set := range keySets {
		fmt.Println(set.name, "on PostgreSQL")
		b.race(sqlCrowd, func() {}, starting("ginonce Latest", latest, onSQL, set.key), starting("Unique", unique, onSQL, set.key),
			contender{name: "River's unique insert", work: func(ctx context.Context, key string) error {
				_, err := theirs.Insert(ctx, riverArgs{Key: set.key(key)}, uniquely)
				return err
			}})
		fmt.Println(set.name, "on Redis")
		b.race(sqlCrowd, func() {}, starting("ginonce Latest", latest, onRedis, set.key), starting("Unique", unique, onRedis, set.key),
			contender{name: "bare SET", work: func(ctx context.Context, key string) error { return client.Set(ctx, set.key(key), 1, time.Hour).Err() }})
	}
}

// joinedStarts starts one job in each transaction of the application's own.
func (b *bench) joinedStarts() {
	d := sqltest.StartPostgreSQL(b).NewDatabase(b).OnPgxpool()
	pool, theirs := d.Pool(b, poolSize), b.riverClient(d, &river.Config{})
	store, err := pgxstore.Open(context.Background(), pool)
	b.Check(err)
	b.Cleanup(func() { _ = store.Close() })
	inTx := func(name string, start func(ctx context.Context, tx pgx.Tx, key string) error) contender {
		return contender{name: name, work: func(ctx context.Context, key string) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return start(ctx, tx, key) })
		}}
	}
	job := once.Define("joined", empty)
	contenders := []contender{
		inTx("ginonce Join", func(ctx context.Context, tx pgx.Tx, key string) error {
			return job.Start(pgxstore.Join(ctx, tx), store, key, 1)
		}),
		inTx("River's unique InsertTx", func(ctx context.Context, tx pgx.Tx, key string) error {
			_, err := theirs.InsertTx(ctx, tx, riverArgs{Key: key}, uniquely)
			return err
		}),
		inTx("River's plain InsertTx", func(ctx context.Context, tx pgx.Tx, key string) error {
			_, err := theirs.InsertTx(ctx, tx, riverArgs{Key: key}, nil)
			return err
		}),
	}
	b.race(1, func() {}, contenders...)
	b.race(sqlCrowd, func() {}, contenders...)
}

// hotKey shows how long another key's job takes to begin during a flood of triggers.
func (b *bench) hotKey() {
	const flood = 100_000
	b.onEachStore(func(name string, open func() once.Store) {
		store, began := open(), make(chan time.Duration)
		job := once.Define("index", func(_ context.Context, started time.Time) (bool, error) {
			if !started.IsZero() {
				began <- time.Since(started)
			}
			return true, nil
		}, once.Latest())
		b.work(store, job)
		ctx, flooded := context.Background(), make(chan struct{})
		go func() {
			defer close(flooded)
			b.inCrowd(sqlCrowd, flood, func(int) { b.Check(job.Start(ctx, store, "hot", time.Time{})) })
		}()
		var waits []float64
		for over := false; !over; {
			b.Check(job.Start(ctx, store, fmt.Sprint(len(waits)), time.Now()))
			waits = append(waits, milliseconds(<-began))
			select {
			case <-flooded:
				over = true
			case <-time.After(20 * time.Millisecond):
			}
		}
		fmt.Printf("%s: during %d triggers of one key, another key's job begins after %.1f ms, p99 %.1f ms\n", name, flood, quantile(waits, 0.5), quantile(waits, 0.99))
	})
}
