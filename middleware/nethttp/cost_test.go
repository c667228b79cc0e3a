package nethttp_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/middleware/nethttp"
)

// BenchmarkCost sets Wrap beside a Gin route, on a real Redis. A GET passes the guard, and so shows the adapter alone.
func BenchmarkCost(b *testing.B) {
	guard := idempotency.New(testkit.Real(b).Records, by.Const("ann"))
	engine := gin.New()
	engine.Any("/orders/:id/pay", guard, gin.WrapF(paid))
	mux := inMux(payPattern)(nethttp.Wrap(guard)(paid))
	keys := 0
	for _, kind := range []string{"first", "replay", "passing"} {
		for i, handler := range []http.Handler{engine, mux} {
			b.Run(kind+"/"+[]string{"Gin", "ServeMux"}[i], func(b *testing.B) {
				b.ReportAllocs()
				method := http.MethodPost
				if kind == "passing" {
					method = http.MethodGet
				}
				for b.Loop() {
					if kind == "first" {
						keys++
					}
					w, r := httptest.NewRecorder(), httptest.NewRequest(method, payPath, strings.NewReader("{}"))
					r.Header.Set("Idempotency-Key", strconv.Itoa(keys))
					if handler.ServeHTTP(w, r); w.Code != http.StatusCreated {
						b.Fatal(w.Body)
					}
				}
			})
		}
	}
}
