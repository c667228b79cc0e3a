package main

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
)

// edit is the input of a job that runs again.
type edit struct {
	Key, Input string
	Take       time.Duration
}

// transaction is one of the application's own, which its context has joined.
type transaction struct {
	context.Context
	commit, rollBack func() error
}

// serveTriggers adds routes that trigger such a job and tell its state, and works on its runs.
func (a *application) serveTriggers(router *gin.Engine, store once.Store, name string, option once.Option) {
	job := once.Define(name, a.index, option)
	go func() { must(once.Work(context.Background(), store, job)) }()
	router.POST("/"+name+"/state", serveState(store, job.RecordID))
	router.POST("/"+name, func(c *gin.Context) {
		e := edit{c.Query("key"), c.Query("input"), requested(c)}
		change := func() { a.tell(c, "/change", url.Values{"input": {e.Input}}) }
		start := func(ctx context.Context) error { return job.Start(ctx, store, e.Key, e) }
		var err error
		if c.Query("tx") == "" {
			change()
			err = start(c.Request.Context())
		} else {
			err = a.startInTx(c, start, change)
		}
		if c.Status(http.StatusAccepted); err != nil {
			c.Status(http.StatusServiceUnavailable)
		}
	})
}

// startInTx commits late, so that a run may begin or end meanwhile. The counter changes only then.
func (a *application) startInTx(c *gin.Context, start func(context.Context) error, change func()) error {
	tx, err := a.begin(c.Request.Context())
	if err != nil {
		return err
	}
	defer func() { _ = tx.rollBack() }()
	if err := start(tx); err != nil {
		return err
	}
	time.Sleep(mathrand.N(200 * time.Millisecond))
	if c.Query("tx") != "commit" {
		return errors.New("it has rolled back, as asked")
	}
	change()
	return tx.commit()
}

// index reports the moments at which it surely had its key, as hold does. Then it may fail or abort.
func (a *application) index(ctx context.Context, e edit) (bool, error) {
	run, end := rand.Text(), time.Now().Add(e.Take)
	for now := time.Now(); ctx.Err() == nil; now = time.Now() {
		a.post("/run", url.Values{"key": {e.Key}, "input": {e.Input}, "run": {run}, "at": {strconv.FormatInt(now.UnixNano(), 10)}})
		if now.After(end) {
			break
		}
		time.Sleep(min(time.Until(end), 100*time.Millisecond))
	}
	switch n := mathrand.IntN(20); {
	case n == 0 && e.Take < time.Second: // a long run is not repeated, lest it hold up the end of the test
		return false, errors.New("the index is away")
	case n == 1 && ctx.Err() == nil:
		return false, once.Abort(errors.New("the product is gone"))
	}
	return true, ctx.Err()
}
