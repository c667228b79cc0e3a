package client_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/ginonce/ginonce/client"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/middleware/nethttp"
	"github.com/ginonce/ginonce/redis/embedded"
)

// The transport is only for APIs that honour Idempotency-Key. This one does, and loses its first reply.
func ExampleNew() {
	redis, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = redis.Close() }()
	guard := nethttp.Wrap(idempotency.New(redis.Store(), by.Const("ann")))
	mux := http.NewServeMux()
	mux.Handle("POST /pay", guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Println("charging")
		w.WriteHeader(http.StatusCreated)
	})))
	server := httptest.NewServer(inSequence(losingReply(mux), mux))
	defer server.Close()

	api := &http.Client{Transport: client.New(http.DefaultTransport)}
	response, err := api.Post(server.URL+"/pay", "application/json", strings.NewReader(`{"order":7}`))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer func() { _ = response.Body.Close() }()
	fmt.Println(response.Status, response.Header.Get("Idempotent-Replayed"))
	// Output:
	// charging
	// 201 Created true
}
