// Faults breaks servers, connections and Redis under load, all on loopback, and
// checks from the history that both promises held. docs/guarantees.md has the method.
package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/redistest"
)

// Short times, so that a fault of a few seconds outlasts them.
const (
	lease        = 1500 * time.Millisecond
	storeTimeout = time.Second
)

type plan struct {
	seed             uint64
	requests, faults int
	plain            bool
}

func main() {
	if settings := os.Getenv(serverVariable); settings != "" {
		serve(settings)
		return
	}
	var p plan
	flag.Uint64Var(&p.seed, "seed", 1, "decides the faults and the requests, though not their timing")
	flag.IntVar(&p.requests, "requests", 100_000, "the least number of requests")
	flag.IntVar(&p.faults, "faults", 210, "the number of faults")
	flag.BoolVar(&p.plain, "plain", false, "test a plain SET NX guard instead, and fail unless it is caught")
	only := flag.String("only", "", "run only this `deployment`: single, sentinel or cluster")
	limit := flag.Duration("limit", 45*time.Minute, "give up after this long")
	flag.Parse()

	program := redistest.NewProgram()
	time.AfterFunc(*limit, func() { program.Fatalf("gave up after %v", *limit) })
	names := []string{"single", "sentinel", "cluster"}
	if *only != "" {
		if !slices.Contains(names, *only) {
			program.Fatalf("there is no deployment %q", *only)
		}
		names = []string{*only}
	}
	p.requests, p.faults = (p.requests+len(names)-1)/len(names), (p.faults+len(names)-1)/len(names)

	violations := 0
	for _, name := range names {
		violations += p.run(program, name)
		program.Close()
	}
	if fmt.Printf("violations in all: %d\n", violations); (violations > 0) != p.plain {
		os.Exit(1)
	}
}

func (p plan) run(program *redistest.Program, name string) (violations int) {
	began, random := time.Now(), rand.New(rand.NewPCG(p.seed, 0))
	h := newHistory()
	r := newRig(program, deployments[name](program), h, p.plain)
	load := startLoad(r, h, p.seed)

	// Each kind comes once before any comes twice, so that a short run has them all.
	kinds, injected := slices.Concat(r.redis.faults, r.faults()), map[string]int{}
	for i := range p.faults {
		if i%len(kinds) == 0 {
			random.Shuffle(len(kinds), func(a, b int) { kinds[a], kinds[b] = kinds[b], kinds[a] })
		}
		fault := kinds[i%len(kinds)]
		load.awaitService()
		injected[fault.name]++
		fault.inject(random)
	}
	load.stop(p.requests)
	underFaults := load.requests.Load()
	load.askAgain()

	fmt.Printf("== %s, seed %d, %v\n", name, p.seed, time.Since(began).Round(time.Second))
	fmt.Printf("requests: %d under faults, %d afterwards\nfaults: %d\n", underFaults, load.requests.Load()-underFaults, p.faults)
	for _, name := range slices.Sorted(maps.Keys(injected)) {
		fmt.Printf("  %3d %s\n", injected[name], name)
	}
	return h.report(os.Stdout)
}
