package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// jobWorkers is the same for both sides. River does best with many.
const jobWorkers = 1000

// queue runs unique jobs, each of which calls its ran once.
type queue struct {
	name  string
	start func(ctx context.Context, key string, started time.Time) error
	ran   atomic.Pointer[func(started time.Time)]
}

func (b *bench) onGinonce(name string, store once.Store) *queue {
	q := &queue{name: name}
	job := once.Define("bench", func(ctx context.Context, started time.Time) (bool, error) {
		return once.Step(ctx, "run", func(context.Context) (bool, error) { (*q.ran.Load())(started); return true, nil }, once.RerunOnFailure())
	}, once.WithWorkers(jobWorkers))
	q.start = func(ctx context.Context, key string, started time.Time) error {
		return job.Start(ctx, store, key, started)
	}
	b.work(store, job)
	return q
}

// work runs workers until the section ends.
func (b *bench) work(store once.Store, job once.AnyJob) {
	ctx, stop := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() { b.Check(once.Work(ctx, store, job)) })
	b.Cleanup(func() {
		stop()
		working.Wait()
	})
}

type riverArgs struct {
	Key     string `json:"key" river:"unique"`
	Started time.Time
}

func (riverArgs) Kind() string { return "bench" }

var uniquely = &river.InsertOpts{UniqueOpts: river.UniqueOpts{ByArgs: true}}

// riverClient has a pool of its own.
func (b *bench) riverClient(d sqltest.Database, config *river.Config) *river.Client[pgx.Tx] {
	pool, err := pgxpool.New(context.Background(), fmt.Sprint(d.DSN, "&pool_max_conns=", poolSize))
	b.Check(err)
	b.Cleanup(pool.Close)
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: quiet})
	b.Check(err)
	_, err = migrator.Migrate(context.Background(), rivermigrate.DirectionUp, nil)
	b.Check(err)
	config.Logger = quiet
	client, err := river.NewClient(riverpgxv5.New(pool), config)
	b.Check(err)
	return client
}

func riverWorkers(n int, cooldown time.Duration, run func(riverArgs)) *river.Config {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverArgs]) error {
		run(job.Args)
		return nil
	}))
	return &river.Config{
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: n}}, Workers: workers,
		FetchCooldown: cooldown, FetchPollInterval: 100 * time.Millisecond,
	}
}

func (b *bench) onRiver(d sqltest.Database) *queue {
	ctx, q := context.Background(), &queue{name: "River"}
	client := b.riverClient(d, riverWorkers(jobWorkers, 100*time.Millisecond, func(args riverArgs) { (*q.ran.Load())(args.Started) }))
	b.Check(client.Start(ctx))
	b.Cleanup(func() { _ = client.Stop(ctx) })
	q.start = func(ctx context.Context, key string, started time.Time) error {
		_, err := client.Insert(ctx, riverArgs{key, started}, uniquely)
		return err
	}
	return q
}

func (b *bench) jobs() {
	d := sqltest.StartPostgreSQL(b).NewDatabase(b)
	_, store := b.openSQL(d)
	queues := []*queue{b.onGinonce("ginonce on PostgreSQL", store), b.onRiver(d), b.onGinonce("ginonce on Redis", b.open(redistest.Start(b).URL()))}
	for _, callers := range []int{sqlCrowd, 1} {
		laps := make([][]lap, len(queues))
		for round := -1; round < b.rounds; round++ { // the first only warms up
			for i, q := range queues {
				if l := b.drain(q, callers); round >= 0 {
					laps[i] = append(laps[i], l)
				}
			}
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintf(table, "%d caller(s)\tjobs a second\tp50 ms to begin\tp99 ms\t%s ÷ this\n", callers, queues[0].name)
		for i, q := range queues {
			var rates, p50s, p99s, ratios []float64
			for round, l := range laps[i] {
				rates, p50s, p99s, ratios = append(rates, l.rate), append(p50s, l.p50), append(p99s, l.p99), append(ratios, laps[0][round].rate/l.rate)
			}
			fmt.Fprintf(table, "%s\t%.0f\t%.1f\t%.1f\t%.2f\n", q.name, quantile(rates, 0.5), quantile(p50s, 0.5), quantile(p99s, 0.5), quantile(ratios, 0.5))
		}
		b.Check(table.Flush())
	}
}

// drain measures from the first start until the last job has run.
func (b *bench) drain(q *queue, callers int) lap {
	var (
		mu    sync.Mutex
		waits []float64
		left  sync.WaitGroup
	)
	q.ran.Store(new(func(started time.Time) {
		mu.Lock()
		defer mu.Unlock()
		waits = append(waits, milliseconds(time.Since(started)))
		left.Done()
	}))
	starts := contender{name: q.name, work: func(ctx context.Context, key string) error {
		left.Add(1)
		return q.start(ctx, key, time.Now())
	}}
	defer b.startProfile(starts)()
	began := time.Now()
	b.run(starts, callers, 3*b.span)
	left.Wait()
	l := lap{rate: float64(len(waits)) / time.Since(began).Seconds(), p50: quantile(waits, 0.5), p99: quantile(waits, 0.99)}
	time.Sleep(b.span) // for endings that are still being stored
	return l
}

// jobSteps runs the steps of checkout as a job in a request. Like a workflow of DBOS, that stores its input and ends without its caller.
func (b *bench) jobSteps() {
	d := sqltest.StartPostgreSQL(b).NewDatabase(b)
	_, store := b.openSQL(d)
	order := inserting(d)
	job := once.Define("checkout", func(ctx context.Context, key string) (string, error) { return threeSteps(ctx, key, order, once.InTx()) })
	ours := throughRouter("ginonce, a job in a request", serving(idempotency.New(store, by.Header("X-User"), idempotency.InSteps()), func(ctx context.Context, key string) error {
		_, err := job.Run(ctx, key)
		return err
	}))
	theirs := b.onDBOS(d, 2)
	b.race(1, func() {}, ours, theirs)
	b.race(sqlCrowd, func() {}, ours, theirs)
}
