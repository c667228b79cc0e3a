// Faults breaks servers, connections, Redis and databases under load, all on loopback, and checks from the history
// that the promises held. docs/guarantees.md has the figures. With -plain it runs a plain SET NX guard, which it must
// catch.
//
// Server processes with default options serve clients that double-click and retry, and others that send a job once
// and never return. On PostgreSQL one server has pgxstore. Redis has appendonly yes and is otherwise as it comes, but
// for appendfsync always behind the proxy that hides INFO. Effects go to a ledger outside the store. The seed decides
// the faults and the requests, but not their timing.
//
// The test kills, pauses and overloads servers, and has crowds hang up. It drops connections and replies, delays
// commands and flushes scripts. It pauses, kills and restarts Redis and the databases. It fails primaries over, and
// partitions them with a server left on the old side. It moves an address while old connections live, loads replicas
// slowly, and moves slots. It also injects pairs of these. Afterwards it sends every key again, and checks that:
//
//   - without recovery, no handler started twice, all successes for a key have one body, and over 90% of keys
//     succeeded;
//   - with recovery, steps or a transaction, every key has exactly one effect;
//   - no transaction was in doubt, and no client heard of a success that did not commit;
//   - no key that a crowd was refused, or hung up on, was in doubt;
//   - workers have shipped or refunded every job that its caller saw accepted, and any other is whole or has done
//     nothing;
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

	"github.com/ginonce/ginonce/internal/testing/redistest"
)

// The library's defaults, which the faults have to outlast.
const (
	lease        = 10 * time.Second
	storeTimeout = 3 * time.Second
)

// plan is the run of one deployment.
type plan struct {
	seed             uint64
	requests, faults int
	kinds            *regexp.Regexp
	server           []string // its command
	verbose          bool
	withoutSteps     bool // the code under test has none
}

func main() {
	var p plan
	flag.Uint64Var(&p.seed, "seed", 1, "decides the faults and the requests, though not their timing")
	flag.IntVar(&p.requests, "requests", 100_000, "the least number of requests")
	flag.IntVar(&p.faults, "faults", 300, "the number of faults")
	flag.BoolVar(&p.verbose, "v", false, "print each fault, and the stores' logs")
	only := flag.String("only", "single,proxy,address,sentinel,cluster", "the `deployments`, which run side by side; also postgresql and mysql")
	kinds := flag.String("kinds", "", "inject only the faults whose name matches this `pattern`")
	plain := flag.Bool("plain", false, "test a plain SET NX guard instead, and fail unless it is caught")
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
	p.withoutSteps = *plain
	p.server = []string{buildApp(program), fmt.Sprint("-plain=", *plain), fmt.Sprint("-log=", p.verbose)}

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
	if (violations.Load() > 0) != *plain {
		os.Exit(1)
	}
}

func (p plan) run(program *redistest.Program, name string, out io.Writer) (violations int) {
	began := time.Now()
	r := &rig{program: program, network: redistest.NewNetwork(program), history: newHistory()}
	d := deployments[name](r)
	routes := []string{"/once", "/recovered", "/locked", "/steps"}
	switch {
	case d.database != nil:
		routes = append(routes, "/tx")
	case p.withoutSteps:
		routes = routes[:3]
	}
	r.startServers(p.server, d)
	r.load = startLoad(r, routes, p.seed)

	injected, slowest := p.inject(r, name, d)
	r.load.stop(p.requests)
	underFaults := r.load.requests.Load()
	r.load.askAgain()
	r.awaitOrders(d)

	fmt.Fprintf(out, "== %s, seed %d, %v\n", name, p.seed, time.Since(began).Round(time.Second))
	fmt.Fprintf(out, "requests: %d under faults, %d afterwards\nfaults: %d\n", underFaults, r.load.requests.Load()-underFaults, p.faults)
	for _, name := range slices.Sorted(maps.Keys(injected)) {
		fmt.Fprintf(out, "  %3d %s\n", injected[name], name)
	}
	fmt.Fprintf(out, "longest wait for 100 successes after a fault: %v\n", slowest.Round(100*time.Millisecond))
	return r.history.report(out)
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
