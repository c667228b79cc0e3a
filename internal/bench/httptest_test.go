package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/testing/redistest"
)

// BenchmarkHttptest is the sections router and replay, with requests as a test makes them. Each leaves 6.7 kB of garbage.
func BenchmarkHttptest(t *testing.B) {
	gin.SetMode(gin.ReleaseMode)
	b := &bench{Program: &redistest.Program{}, rounds: 13, span: 400 * time.Millisecond}
	defer b.Close()
	for t.Loop() {
		for _, callers := range []int{1, fewCallers, crowd} {
			b.firstRequests(redistest.Start(b), callers, callAsTests)
		}
		b.replays(callAsTests)
	}
}

func callAsTests(ctx context.Context, router http.Handler, key, body string) (status int) {
	request, recorder := httptest.NewRequestWithContext(ctx, http.MethodPost, "/payments", strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-User", "ann")
	request.Header.Set(keyHeader, key)
	router.ServeHTTP(recorder, request)
	return recorder.Code
}
