// Bench measures ginonce beside its peers on real servers, on loopback.
// docs/performance.md has the figures. Each caller uses fresh keys and a context that can be cancelled.
// Wherever records are kept, Redis has appendonly yes for both sides, and each commit waits for the disk.
//
// The peers, whose versions are in go.mod:
//
//   - The plain lock is SET NX PX and a compare-and-delete script, on go-redis at its defaults.
//   - redsync and bsm/redislock have their defaults, and do not renew.
//   - rueidislock has KeyMajority 1 and NoLoopTracking, as its README advises.
//   - Hand-built pipelines send the plain lock's commands 128 at a time from two goroutines, with no callers to serve.
//   - The plain lease row is an INSERT, and a DELETE that does not wait for the disk, as ginonce's release does not.
//   - Fiber has its idempotency middleware on its Redis storage. Its default lock works within one process only.
//   - River has unique jobs, 1,000 workers as ginonce has, and the same pool. Its FetchCooldown is the best
//     of 5, 20 and 100 ms, which is the last. With 5 ms its median wait is 19 ms, at a twentieth less rate.
//   - DBOS runs a workflow for each request, on the same database and with a pool of the same size.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/redis"
)

const crowd = 256

type bench struct {
	*redistest.Program
	rounds  int
	span    time.Duration
	profile string
}

func main() {
	if url := os.Getenv(waiterVariable); url != "" {
		beWaiter(url)
		return
	}
	b := &bench{Program: redistest.NewProgram()}
	flag.IntVar(&b.rounds, "rounds", 13, "how often each contender runs")
	flag.DurationVar(&b.span, "time", 400*time.Millisecond, "how long each run takes")
	flag.StringVar(&b.profile, "cpuprofile", "", "profile ginonce's last run into this `file`")
	only := flag.String("only", "", "run only the sections whose name matches this `pattern`")
	flag.Parse()
	wanted, err := regexp.Compile(*only)
	b.Check(err)
	if b.rounds < 1 || b.span <= 0 {
		b.Fatalf("-rounds and -time must be positive")
	}
	gin.SetMode(gin.ReleaseMode)

	fmt.Printf("%s, %d cores, Redis %s; medians of %d interleaved runs of %v\n",
		runtime.Version(), runtime.NumCPU(), redistest.Start(b).Info("server", "redis_version"), b.rounds, b.span)
	for _, section := range []struct {
		name string
		run  func()
	}{
		{"lock-256", func() { b.locks(redistest.Start(b, redistest.Stock), crowd) }},
		{"lock-1", func() { b.locks(redistest.Start(b, redistest.Stock), 1) }},
		{"router", func() { b.firstRequests(redistest.Start(b), crowd, call) }},
		{"router-8", func() { b.firstRequests(redistest.Start(b), fewCallers, call) }},
		{"router-1", func() { b.firstRequests(redistest.Start(b), 1, call) }},
		{"router-always", func() { b.firstRequests(redistest.Start(b, "appendfsync always"), crowd, call) }},
		{"replay", func() { b.replays(call) }},
		{"sealing", b.sealing},
		{"allocations", b.allocations},
		{"clients", b.loneCallerByClient},
		{"http", func() { b.overHTTP(crowd) }},
		{"http-8", func() { b.overHTTP(fewCallers) }},
		{"http-1", func() { b.overHTTP(1) }},
		{"replica", b.locksWithReplica},
		{"cluster", b.locksOnCluster},
		{"delay", b.locksWithDelay},
		{"trips", b.tripsAndSize},
		{"hand-off", b.handOff},
		{"held", b.manyHeld},
		{"lock-postgresql", b.locksOnPostgreSQL},
		{"tx-pgx", b.transactionsOnPgx},
		{"tx-postgresql", b.transactionsOnPostgreSQL},
		{"tx-mysql", func() { b.transactions(sqltest.StartMySQL(b).NewDatabase(b), nil) }},
		{"tx-sqlite", func() { b.transactions(sqltest.NewSQLite(b, sqliteInWAL), nil) }},
		{"bodies", b.bodies},
		{"console", b.consoles},
		{"sizes-redis", b.sizesOnRedis},
		{"sizes-postgresql", func() { b.sizesOnSQL(sqltest.StartPostgreSQL(b).NewDatabase(b), "BYTEA") }},
		{"sizes-mysql", func() { b.sizesOnSQL(sqltest.StartMySQL(b).NewDatabase(b), "LONGBLOB") }},
		{"sizes-sqlite", func() { b.sizesOnSQL(sqltest.NewSQLite(b, sqliteInWAL), "BLOB") }},
		{"batch-postgresql", b.batchesOnPostgreSQL},
		{"steps", b.steps},
		{"jobs", b.jobs},
		{"job-steps", b.jobSteps},
		{"joined", b.joinedStarts},
		{"triggers", b.triggers},
		{"hot-key", b.hotKey},
		{"wakes", b.wakes},
		{"drain", b.drains},
		{"backlog", b.backlogs},
		{"among-waiting", b.amongWaiting},
		{"soak", b.soak},
		{"overload-postgresql", b.overloadOnPostgreSQL},
		{"overload-redis", b.overloadOnRedis},
		{"overload-jobs", b.overloadOfJobs},
		{"growth", b.stepGrowth},
		{"million-redis", b.millionOnRedis},
		{"million-postgresql", b.millionOnPostgreSQL},
	} {
		if b.Close(); wanted.MatchString(section.name) {
			fmt.Printf("\n== %s\n", section.name)
			section.run()
		}
	}
	b.Close()
}

// open returns a store at its default settings.
func (b *bench) open(url string, opts ...redis.Option) *redis.Store {
	store, err := redis.Open(context.Background(), url, opts...)
	b.Check(err)
	b.Cleanup(func() { _ = store.Close() })
	return store
}
