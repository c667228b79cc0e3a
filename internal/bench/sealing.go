package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/redis"
)

// sealing races the guard against itself. A ratio is the time that a request takes with a secret over its time without.
func (b *bench) sealing() {
	const stored = 10_000
	server := redistest.Start(b)
	stores := []*redis.Store{b.open(server.URL()), b.open(server.URL(), redis.WithSecret(make([]byte, 32)))}

	var firsts, replays []contender
	for i, name := range []string{"ginonce by default", "with a secret"} {
		first := throughRouter(name, idempotent(stores[i]))
		firsts = append(firsts, first)
		replays = append(replays, contender{name: name, work: func(ctx context.Context, _ string) error {
			return first.work(ctx, strconv.Itoa(i*stored+rand.IntN(stored)))
		}})
	}
	fmt.Println("first requests")
	b.race(crowd, func() { server.Do("flushall") }, firsts...)

	server.Do("flushall")
	for key := range len(firsts) * stored {
		b.Check(firsts[key/stored].work(context.Background(), strconv.Itoa(key)))
	}
	fmt.Println("replays")
	b.race(crowd, func() {}, replays...)
}
