package redis_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/embedded"
)

func ExampleOpen() {
	server, err := embedded.Start() // stands for a real Redis
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	store, err := redis.Open(ctx, server.URL(), redis.WithPrefix("shop:"), redis.WithObserver(func(e event.Event) {
		fmt.Println(e.Kind, e.Label, e.Outcome)
	}))
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		_, _ = lock.TryAcquire(ctx, store, "report:2026", lock.WithLabel("report"))
	}
	fmt.Println(store.Close(), server.Close())
	// Output:
	// lock report acquired
	// lock report held
	// <nil> <nil>
}
