package main

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

// operator serves the metrics, and the calls of whoever is on call.
func operator(store *redis.Store, collector prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)

	r := gin.New()
	r.GET("/metrics", gin.WrapH(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
	r.GET("/doubts", func(c *gin.Context) {
		doubts, err := once.ListInDoubt(c.Request.Context(), store)
		reply(c, doubts, err)
	})
	r.GET("/records/:id", func(c *gin.Context) {
		record, err := once.Inspect(c.Request.Context(), store, c.Param("id"))
		reply(c, record, err)
	})
	r.PUT("/records/:id", func(c *gin.Context) {
		var answer struct {
			Status int             `json:"status" binding:"gte=200,lte=599"`
			Body   json.RawMessage `json:"body" binding:"required"`
		}
		if bind(c, &answer) {
			reply(c, "settled", idempotency.Settle(c.Request.Context(), store, c.Param("id"), idempotency.Answer{
				Status: answer.Status, Header: http.Header{"Content-Type": {"application/json"}}, Body: answer.Body,
			}))
		}
	})
	r.DELETE("/records/:id", func(c *gin.Context) {
		reply(c, "forgotten", once.Forget(c.Request.Context(), store, c.Param("id")))
	})
	r.DELETE("/locks/:id", func(c *gin.Context) {
		if !strings.HasPrefix(c.Param("id"), "ginonce:dedup:") { // a slip must not delete other keys
			c.JSON(http.StatusBadRequest, gin.H{"error": "give the id from a dedup guard's 409"})
			return
		}
		reply(c, "freed", lock.ForceRelease(c.Request.Context(), store, c.Param("id")))
	})
	return r
}

func reply(c *gin.Context, result any, err error) {
	status := http.StatusInternalServerError
	switch {
	case err == nil:
		c.IndentedJSON(http.StatusOK, result)
		return
	case errors.Is(err, once.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, once.ErrInProgress), errors.Is(err, once.ErrSettled):
		status = http.StatusConflict
	case errors.Is(err, redis.ErrUnavailable):
		status = http.StatusServiceUnavailable
	}
	c.JSON(status, gin.H{"error": err.Error()})
}
