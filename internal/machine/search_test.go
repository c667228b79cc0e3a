package machine_test

import (
	"flag"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

// The exhaustive search visits every world that a job of three steps can come to in so many moves, in each scenario of
// scenario_test.go. A move is an attempt, an operator's decision, a wake, a late call that lands, or the passing of so
// much time that the provider forgets its keys. Within an attempt it tries every answer of the provider, has every write
// and the lease fail, and gives every step up at its time limit. A crash is a write that fails, and an ending that is lost.
// Package record has a search of its own for what arrives during an attempt.
//
// world_test.go has what must hold in every world. From each, a healthy provider and an operator who acts only when
// told must also bring the job to its end.

var depth = flag.Int("depth", 2, "how many moves the exhaustive search makes; each further one takes several times the memory")

// choices yields every sequence of choices in turn, to code that makes them in a fixed order.
type choices struct {
	made, limits []int
	at           int
	healthy      bool // it always takes the first option
	log          []string
}

func (c *choices) choose(subject string, options ...string) string {
	if c.healthy {
		return options[0]
	}
	if c.at == len(c.made) {
		c.made, c.limits = append(c.made, 0), append(c.limits, len(options))
	}
	chosen := options[c.made[c.at]]
	c.at, c.log = c.at+1, append(c.log, subject, chosen)
	return chosen
}

// next reports false once every sequence has been made.
func (c *choices) next() bool {
	for last := len(c.made) - 1; last >= 0; last-- {
		if c.made[last]++; c.made[last] < c.limits[last] {
			c.made, c.limits, c.at, c.log = c.made[:last+1], c.limits[:last+1], 0, c.log[:0]
			return true
		}
	}
	return false
}

// node is a world, and the moves that first led there.
type node struct {
	world  *world
	parent *node
	move   string
}

func (n *node) String() string {
	if n.parent == nil {
		return n.world.scenario.name
	}
	return fmt.Sprintf("%v\n\t%s", n.parent, n.move)
}

func TestExhaustiveSearch(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(300))
	var level []*node
	for _, s := range scenarios() {
		level = append(level, &node{world: newWorld(s)})
	}
	seen, moves, made := map[string]bool{}, 0, 0
	for ; len(level) > 0 && made < *depth; made++ {
		var next []*node
		for _, from := range level {
			for c, more := new(choices), true; more; more = c.next() {
				w := from.world.clone()
				w.move(c)
				moves++
				if key := w.key(); !seen[key] || w.broken != "" {
					seen[key] = true
					next = append(next, check(t, &node{w, from, strings.Join(c.log, " ")}))
				}
			}
		}
		level = slices.Clip(next)
	}
	t.Logf("%d moves deep: %d worlds by %d moves, and %d still to explore", made, len(seen), moves, len(level))
}

func check(t *testing.T, n *node) *node {
	if n.world.broken != "" {
		t.Fatalf("BROKEN: %s, in %v", n.world.broken, n)
	}
	healed := n.world.clone()
	if healed.heal(); healed.broken != "" {
		t.Fatalf("BROKEN: once the faults stop, %s, in %v\n%+v", healed.broken, n, healed.stored.Steps)
	}
	return n
}
