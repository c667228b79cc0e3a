// Faults breaks servers, connections, Redis and databases under load, all on loopback, and checks from the history
// that the promises held. docs/guarantees.md has the figures. With -plain it runs a plain SET NX guard, which it must
// catch.
//
// Server processes with default options serve clients that double-click and retry, others that send a job once and
// never return, and others that deliver overlapping batches or trigger jobs that run again, on SQL in transactions too.
// Some jobs wait a day unless the bank's webhook wakes them, and some have a step that hangs. On PostgreSQL one server
// has pgxstore. MariaDB has a binary log.
//
// Redis has appendonly yes and is otherwise as it comes, but for appendfsync always behind the proxy that
// hides INFO. Effects go to a ledger outside the store, and payments to a provider that misbehaves: see its package.
// The seed decides the faults and the requests, but not their timing. Keep TMPDIR on a disk: in memory a commit is
// so short that a crash of the database seldom meets one.
//
// The test kills, pauses and overloads servers, and has crowds hang up. It drops connections and replies, delays
// commands and flushes scripts. It pauses, kills and restarts Redis and the databases. It fails primaries over, and
// partitions them with a server left on the old side. It moves an address while old connections live, loads replicas
// slowly, and moves slots. It also injects pairs of these. Afterwards it sends every key again, and an operator
// settles what has outlasted RerunWithin by the provider's ledger. The test then checks that:
//
//   - without recovery, no handler started twice, all successes for a key have one body, and over 90% of keys
//     succeeded;
//   - with recovery, steps or DoOrRecover, every key has exactly one charge;
//   - every transaction, a batch's too, committed once, none was in doubt or left prepared, and no client heard of a
//     success that did not commit;
//   - no key that a crowd was refused, or hung up on, stayed in doubt;
//   - workers have ended every job: one that is done has one charge and one parcel, and any other has kept nothing;
//   - no two runs of a key overlapped, unless a server was paused, and no trigger ran whose transaction rolled back;
//   - a run saw every trigger of a Latest job, and every one of a Unique job whose key was idle;
//   - under 10% of payments needed the operator;
//   - no two holdings of a lock overlapped, and fences rose from each holder to the next.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/faults/provider"
	"github.com/ginonce/ginonce/internal/testing/redistest"
)

// The library's defaults, which the faults have to outlast.
const (
	lease        = 10 * time.Second
	storeTimeout = 3 * time.Second
	replicaGrace = 5 * time.Second
)

// plan is the run of one deployment.
type plan struct {
	seed             uint64
	requests, faults int
	kinds            *regexp.Regexp
	server           []string // its command
	verbose          bool
	plain            bool // the code under test is a plain guard
}

func main() {
	var p plan
	flag.Uint64Var(&p.seed, "seed", 1, "decides the faults and the requests, though not their timing")
	flag.IntVar(&p.requests, "requests", 100_000, "the least number of requests")
	flag.IntVar(&p.faults, "faults", 300, "the number of faults")
	flag.BoolVar(&p.verbose, "v", false, "print each fault, and the stores' logs")
	only := flag.String("only", "single,proxy,address,sentinel,cluster", "the `deployments`, which run side by side; also postgresql, synchronous, mysql, mysql80 and mariadb")
	kinds := flag.String("kinds", "", "inject only the faults whose name matches this `pattern`")
	flag.BoolVar(&p.plain, "plain", false, "test a plain SET NX guard instead, and fail unless it is caught")
	limit := flag.Duration("limit", time.Hour, "give up after this long")
	flag.Parse()

	program := redistest.NewProgram()
	time.AfterFunc(*limit, func() { program.Fatalf("gave up after %v", *limit) })
	names := strings.Split(*only, ",")
	for _, name := range names {
		if deployments[name] == nil {
			program.Fatalf("there is no deployment %q", name)
		}
	}
	var err error
	p.kinds, err = regexp.Compile(*kinds)
	program.Check(err)
	p.requests, p.faults = (p.requests+len(names)-1)/len(names), (p.faults+len(names)-1)/len(names)
	p.server = []string{buildApp(program), fmt.Sprint("-plain=", p.plain), fmt.Sprint("-log=", p.verbose)}

	var (
		running    sync.WaitGroup
		violations atomic.Int64
	)
	for _, name := range names {
		running.Go(func() {
			var report strings.Builder
			violations.Add(int64(p.run(program, name, &report)))
			fmt.Print(report.String())
		})
	}
	running.Wait()
	program.Close()
	fmt.Printf("violations in all: %d\n", violations.Load())
	if (violations.Load() > 0) != p.plain {
		os.Exit(1)
	}
}

func (p plan) run(program *redistest.Program, name string, out io.Writer) (violations int) {
	began := time.Now()
	r := &rig{program: program, network: redistest.NewNetwork(program), provider: provider.New(p.seed)}
	r.history = newHistory(r.provider.Account)
	d := deployments[name](r)
	routes, batchRoutes := []string{"/once", "/recovered", "/locked", "/steps", "/do"}, []string{batchRoute}
	switch {
	case d.database != nil:
		routes, batchRoutes = append(routes, "/tx"), append(batchRoutes, txBatchRoute)
	case p.plain:
		routes, batchRoutes = routes[:3], nil
		r.provider.Calm() // so that the faults alone must catch the guard
	}
	r.startServers(p.server, d)
	r.load = startLoad(r, routes, batchRoutes, p.seed)

	injected, slowest := p.inject(r, name, d)
	r.load.stop(p.requests)
	underFaults := r.load.requests.Load()
	r.load.windUp()
	if d.database != nil {
		program.Check(r.history.readRows(d.database.Connect(program, 1)))
	}

	fmt.Fprintf(out, "== %s, seed %d, %v\n", name, p.seed, time.Since(began).Round(time.Second))
	fmt.Fprintf(out, "requests: %d under faults, %d afterwards\nfaults: %d\n", underFaults, r.load.requests.Load()-underFaults, p.faults)
	printCounts(out, injected)
	fmt.Fprintln(out, "the provider:")
	printCounts(out, r.provider.Mishaps())
	fmt.Fprintf(out, "longest wait for 100 successes after a fault: %v\n", slowest.Round(100*time.Millisecond))
	return r.history.report(out)
}

func printCounts(out io.Writer, counts map[string]int) {
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(out, "%6d %s\n", counts[name], name)
	}
}

// inject has each kind of fault come once before any comes twice.
func (p plan) inject(r *rig, name string, d deployment) (injected map[string]int, slowest time.Duration) {
	both := pair(d.faults, r.serverFaults())
	kinds := slices.Concat(d.faults, d.losses, r.serverFaults(), r.crowds(), []fault{both, both})
	if d.database == nil {
		kinds = append(kinds, d.flushScripts())
	}
	kinds = slices.DeleteFunc(kinds, func(f fault) bool { return !p.kinds.MatchString(f.name) })
	if len(kinds) == 0 {
		r.program.Fatalf("%s has no fault that matches %q", name, p.kinds)
	}
	random, injected := rand.New(rand.NewPCG(p.seed, 0)), map[string]int{}
	r.load.awaitService()
	for i := range p.faults {
		if i%len(kinds) == 0 {
			random.Shuffle(len(kinds), func(a, b int) { kinds[a], kinds[b] = kinds[b], kinds[a] })
		}
		fault := kinds[i%len(kinds)]
		if p.verbose {
			log.Printf("%s: %s", name, fault.name)
		}
		injected[fault.name]++
		fault.inject(random)
		mended := time.Now()
		r.load.awaitService()
		slowest = max(slowest, time.Since(mended))
	}
	return injected, slowest
}
