package once_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/embedded"
)

func startRedis() (store *redis.Store, stop func()) {
	server, err := embedded.Start(redis.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Fatal(err)
	}
	return server.Store(), func() { _ = server.Close() }
}

func ExampleDo() {
	store, stop := startRedis()
	defer stop()

	for range 2 {
		fmt.Println(once.Do(context.Background(), store, "invoice:7", func(context.Context) (string, error) {
			fmt.Println("sending")
			return "receipt 1", nil
		}))
	}
	// Output:
	// sending
	// receipt 1 <nil>
	// receipt 1 <nil>
}

func ExampleDoOrRecover() {
	store, stop := startRedis()
	defer stop()

	charges := 0
	charge := func(context.Context) (int, error) {
		charges++
		return 0, errors.New("the bank's reply was lost")
	}
	askBank := func(context.Context) (int, bool, error) { return charges, charges > 0, nil }

	fmt.Println(once.DoOrRecover(context.Background(), store, "order:7", charge, askBank))
	fmt.Println(once.Do(context.Background(), store, "order:7", charge))
	fmt.Println(once.DoOrRecover(context.Background(), store, "order:7", charge, askBank))
	// Output:
	// 0 the bank's reply was lost
	// 0 the outcome of an earlier run is unknown: the bank's reply was lost
	// 1 <nil>
}
