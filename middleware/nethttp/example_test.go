package nethttp_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/middleware/nethttp"
	"github.com/ginonce/ginonce/redis/embedded"
)

func ExampleWrap() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close() }()

	pay := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("charging order", r.PathValue("id"))
		w.WriteHeader(http.StatusCreated)
	})
	guard := nethttp.Wrap(idempotency.New(server.Store(), by.Context(userKey{})))
	mux := http.NewServeMux()
	mux.Handle("POST /orders/{id}/pay", authenticate(guard(pay))) // authenticate puts the user in the context

	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders/7/pay", nil)
		r.Header.Set("Idempotency-Key", "8e03978e")
		mux.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Header()["Idempotent-Replayed"])
	}
	// Output:
	// charging order 7
	// 201 []
	// 201 [true]
}
