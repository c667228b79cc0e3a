package main

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
)

// serveBatch answers with the keys that are done. Those that this call has done have a receipt.
func serveBatch(store once.Store, mode once.Option, handle func(ctx context.Context, key string) (receipt string, err error)) gin.HandlerFunc {
	return func(c *gin.Context) {
		keys, done := c.QueryArray("key"), map[string]string{}
		for _, key := range keys {
			done[key] = ""
		}
		err := once.DoBatch(c.Request.Context(), store, keys, func(ctx context.Context, fresh []string) (err error) {
			for _, key := range fresh {
				if done[key], err = handle(ctx, key); err != nil {
					return err
				}
				if c.GetHeader("X-Fail") != "" {
					return errors.New("it failed halfway, as asked")
				}
			}
			time.Sleep(requested(c))
			return nil
		}, mode)
		if left, ok := errors.AsType[*once.BatchError](err); ok {
			for key := range left.Keys {
				delete(done, key)
			}
		} else if err != nil {
			clear(done)
		}
		c.JSON(http.StatusOK, done)
	}
}

func (a *application) handleMessage(_ context.Context, key string) (receipt string, err error) {
	return a.post("/message", url.Values{"key": {key}}), nil
}
