package embedded_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/redis/embedded"
)

func ExampleServer_Advance() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close() }()

	runs := 0
	for range 3 {
		fmt.Println(once.Do(context.Background(), server.Store(), "digest", func(context.Context) (int, error) {
			runs++
			return runs, nil
		}))
		server.Advance(13 * time.Hour) // a result is kept for 24
	}
	// Output:
	// 1 <nil>
	// 1 <nil>
	// 2 <nil>
}
