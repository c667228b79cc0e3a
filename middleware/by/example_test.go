package by_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/redis/embedded"
)

func ExampleJSON() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close() }()

	r := gin.New()
	r.POST("/", dedup.New(server.Store(), by.JSON("order.id"), dedup.WithCooldown(time.Minute)))
	for _, body := range []string{`{"order":{"id":42}}`, `{"Order": {"id": "42"}}`, `{"order":{"id":1,"id":2}}`, `{}`} {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
		fmt.Println(w.Code, body)
	}
	// Output:
	// 200 {"order":{"id":42}}
	// 409 {"Order": {"id": "42"}}
	// 400 {"order":{"id":1,"id":2}}
	// 400 {}
}
