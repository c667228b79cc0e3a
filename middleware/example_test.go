package middleware_test

import (
	"fmt"

	"github.com/ginonce/ginonce/middleware"
)

func ExampleByStatus() {
	names := map[middleware.Verdict]string{
		middleware.Done: "Done", middleware.Rejected: "Rejected", middleware.NotStarted: "NotStarted", middleware.InDoubt: "InDoubt",
	}
	for _, status := range []int{201, 402, 408, 429, 503} {
		fmt.Println(status, names[middleware.ByStatus(status)])
	}
	// Output:
	// 201 Done
	// 402 Rejected
	// 408 InDoubt
	// 429 NotStarted
	// 503 InDoubt
}
