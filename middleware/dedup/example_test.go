package dedup_test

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

func ExampleWithCooldown() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close() }()

	r := gin.New()
	r.POST("/emails", dedup.New(server.Store(), by.Fold(by.JSON("to")), dedup.WithCooldown(time.Minute)), func(*gin.Context) {
		fmt.Println("sending")
	})
	for _, to := range []string{"ann@example.com", "Ann@Example.com", "ann@example.com"} {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/emails", strings.NewReader(`{"to":"`+to+`"}`)))
		fmt.Println(w.Code)
		server.Advance(40 * time.Second)
	}
	// Output:
	// sending
	// 200
	// 409
	// sending
	// 200
}
