package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/console"
	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/redis"
)

// operator serves the metrics and the console.
func operator(store *redis.Store, collector prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)

	r := gin.New()
	r.GET("/metrics", gin.WrapH(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
	r.Any("/console/*page", gin.WrapH(http.StripPrefix("/console", console.New(store, stage.LocalOperator))))
	return r
}

// leaveUnfinished has some work fail halfway, so that the console has something to show.
func leaveUnfinished(ctx context.Context, store *redis.Store, books books) {
	failing := &shop{books: books, hangsUp: true}
	router := failing.router(guards(store, failing))
	for _, sent := range [][3]string{
		{"/payments", "ann", `{"order_id":"A-1042","amount":4200}`},
		{"/transfers", "bob", `{"to":"cho","amount":75}`},
		{"/payments", "dee", `{"order_id":"A-1057","amount":1999}`},
	} {
		request := httptest.NewRequestWithContext(ctx, http.MethodPost, sent[0], strings.NewReader(sent[2]))
		request.Header = http.Header{"X-User": {sent[1]}, "Idempotency-Key": {"t-7"}, "Content-Type": {"application/json"}}
		router.ServeHTTP(httptest.NewRecorder(), request)
	}

	for order, failure := range map[string]error{
		"A-0981": errors.New("the bank did not answer in time"),
		"A-0996": once.Retryable(errors.New("the bank is closed for maintenance")),
	} {
		_, _ = once.Do(ctx, store, "refund:"+order, func(ctx context.Context) (string, error) { // it is meant to fail
			_, _ = once.Step(ctx, "credit note", func(context.Context) (string, error) { return fmt.Sprint("CN-", order), nil })
			return once.Step(ctx, "pay out", func(context.Context) (string, error) { return "", failure })
		}, once.InSteps(), once.WithLabel("refund"), once.WithNote("order", order))
	}
}
