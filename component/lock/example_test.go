package lock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/embedded"
)

func startRedis() (store *redis.Store, stop func()) {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	return server.Store(), func() { _ = server.Close() }
}

func ExampleTryAcquire() {
	store, stop := startRedis()
	defer stop()
	ctx := context.Background()

	lease, err := lock.TryAcquire(ctx, store, "report")
	if err != nil {
		log.Print(err)
		return
	}
	_, err = lock.TryAcquire(ctx, store, "report")
	fmt.Println("held by another:", errors.Is(err, lock.ErrHeld))
	fmt.Println("released:", lease.Release(), lease.Context().Err())
	// Output:
	// held by another: true
	// released: <nil> context canceled
}

func ExampleNewLock() {
	store, stop := startRedis()
	defer stop()
	redis.SetDefault(store) // or else REDIS_URL
	defer redis.SetDefault(nil)

	lk := lock.NewLock("k", 5*time.Second)
	if lk.Get() {
		fmt.Println("keys in Redis:", redis.Client().Exists(context.Background(), "k").Val())
		fmt.Println("released:", lk.Release())
	}
	// Output:
	// keys in Redis: 1
	// released: <nil>
}
