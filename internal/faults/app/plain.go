package main

import (
	"context"
	"crypto/rand"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	goredis "github.com/redis/go-redis/v9"
)

const compareAndDelete = `if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0`

// plainGuards are what people write by hand, to show that the checker can fail. Their
// lock lasts twice as long as any handler, so only a fault can defeat them.
func plainGuards(client goredis.UniversalClient) guards {
	const ttl, failed = 22 * time.Second, "failed"
	ctx := context.Background()
	claim := func(c *gin.Context, token string) (key string, ok bool) {
		key = c.Request.URL.RequestURI()
		ok, err := client.SetNX(ctx, key, token, ttl).Result()
		if err != nil {
			c.AbortWithStatus(http.StatusServiceUnavailable)
		} else if !ok {
			c.Abort()
			c.Status(http.StatusConflict)
		}
		return key, ok
	}
	remember := func(c *gin.Context) {
		key, ok := claim(c, "")
		if !ok {
			if answer := client.Get(ctx, key).Val(); answer == failed {
				c.Status(http.StatusInternalServerError)
			} else if answer != "" {
				c.String(http.StatusCreated, "%s", answer)
			}
			return
		}
		tee := &teeWriter{ResponseWriter: c.Writer, body: failed}
		c.Writer = tee
		defer func() {
			if tee.body == failed && c.FullPath() == "/recovered" {
				client.Del(ctx, key) // the provider deduplicates
			} else {
				client.Set(ctx, key, tee.body, 24*time.Hour)
			}
		}()
		c.Next()
	}
	return guards{
		once: remember, recovered: remember,
		providerKey: func(c *gin.Context) string { return c.Query("key") },
		locked: func(c *gin.Context) {
			token := rand.Text()
			if key, ok := claim(c, token); ok {
				defer client.Eval(ctx, compareAndDelete, []string{key}, token)
				c.Next()
			}
		},
		holding: func(*gin.Context) (int64, context.Context, error) {
			fence, err := client.Incr(ctx, "fence").Result()
			return fence, ctx, err
		},
	}
}

// teeWriter keeps the last write.
type teeWriter struct {
	gin.ResponseWriter
	body string
}

func (w *teeWriter) Write(p []byte) (int, error) {
	w.body = string(p)
	return w.ResponseWriter.Write(p)
}
