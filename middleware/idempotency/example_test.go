package idempotency_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis/embedded"
)

func ExampleNew() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close() }()

	r := gin.New()
	authenticate := func(c *gin.Context) { c.Set("user_id", 7) }
	r.POST("/transfers", authenticate, idempotency.New(server.Store(), by.Value("user_id")), func(c *gin.Context) {
		c.String(http.StatusCreated, "transfer 1")
	})
	for _, body := range []string{`{"amount":5}`, `{"amount":5}`, `{"amount":6}`} {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/transfers", strings.NewReader(body))
		request.Header.Set("Idempotency-Key", "8e03978e")
		r.ServeHTTP(w, request)
		fmt.Println(w.Code, w.Header()["Idempotent-Replayed"], w.Body)
	}
	// Output:
	// 201 [] transfer 1
	// 201 [true] transfer 1
	// 422 [] {"title":"Unprocessable Entity","status":422,"detail":"the key was already used for a different request","code":"key_reused"}
}

func ExampleWebhook() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close() }()

	r := gin.New()
	r.POST("/hooks/wallet", idempotency.Webhook(server.Store(), by.XML("transaction_id")), func(c *gin.Context) {
		fmt.Println("crediting")
		c.String(http.StatusOK, "success")
	})
	for _, sent := range []string{"10:00", "10:05"} {
		w, body := httptest.NewRecorder(), "<xml><transaction_id>7</transaction_id><sent>"+sent+"</sent></xml>"
		r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/hooks/wallet", strings.NewReader(body)))
		fmt.Println(w.Code, w.Body)
	}
	// Output:
	// crediting
	// 200 success
	// 200 success
}
