package main

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

// soak starts and runs jobs on PostgreSQL for ten minutes, as fast as they end. Their endings are kept for
// one minute, so that expiry and autovacuum must keep up too.
func (b *bench) soak() {
	const minutes = 10
	db, store := b.openSQL(sqltest.StartPostgreSQL(b).NewDatabase(b))
	var ran atomic.Int64
	waiting := make(chan struct{}, few)
	job := once.Define("soak", func(ctx context.Context, _ int) (string, error) {
		return once.Step(ctx, "run", func(ctx context.Context) (string, error) {
			<-waiting
			ran.Add(1)
			return noEffect(ctx)
		})
	}, once.WithWorkers(jobWorkers), once.WithRetention(time.Minute))
	b.work(store, job)
	starts := contender{name: "ginonce", work: func(ctx context.Context, key string) error {
		waiting <- struct{}{}
		return job.Start(ctx, store, key, 1)
	}}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "minute\tjobs a second\trecords\ttheir MB, with indexes\tMB of due jobs\tautovacuums of those")
	for minute := 1; minute <= minutes; minute++ {
		b.run(starts, sqlCrowd, time.Minute)
		var records, recordsSize, dueSize, vacuums int64
		b.Check(db.QueryRow(`SELECT pg_stat_get_live_tuples(r), pg_total_relation_size(r), pg_total_relation_size(d), pg_stat_get_autovacuum_count(d)
			FROM to_regclass('ginonce_records') r, to_regclass('ginonce_records_due') d`).Scan(&records, &recordsSize, &dueSize, &vacuums))
		fmt.Fprintf(table, "%d\t%d\t%d\t%d\t%d\t%d\n", minute, ran.Swap(0)/60, records, recordsSize>>20, dueSize>>20, vacuums)
	}
	b.Check(table.Flush())
}
