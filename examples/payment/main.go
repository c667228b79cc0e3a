// Payment is a small shop whose routes are guarded against duplicates. With -demo
// it sends duplicates at itself and prints what happened.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/embedded"
	"github.com/ginonce/ginonce/redis/metrics"
)

const shutdownGrace = 30 * time.Second

type config struct {
	demo                  bool
	addr, admin, redisURL string
	delay                 time.Duration
}

func main() {
	var c config
	flag.BoolVar(&c.demo, "demo", false, "send duplicates at the shop, print a tally and exit")
	flag.StringVar(&c.addr, "addr", "127.0.0.1:8080", "`address` of the shop")
	flag.StringVar(&c.admin, "admin", "127.0.0.1:0", "loopback `address` of /metrics and the operator's calls")
	flag.StringVar(&c.redisURL, "redis", "", "Redis `URL` (default $REDIS_URL, or else an embedded Redis)")
	flag.DurationVar(&c.delay, "delay", 50*time.Millisecond, "how long the bank and the mail server take")
	flag.Parse()
	if c.redisURL == "" {
		c.redisURL = os.Getenv("REDIS_URL") // not the flag's default, which -help would print
	}

	gin.SetMode(gin.ReleaseMode)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx, c, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "payment:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, c config, out io.Writer) (err error) {
	if c.redisURL == "" {
		server, err := embedded.Start()
		if err != nil {
			return err
		}
		defer func() { _ = server.Close() }() // its own store is not used
		c.redisURL = server.URL()
		fmt.Fprintln(out, "Redis is embedded: no other process shares it, and it forgets all on exit.")
	}
	collector := metrics.New()
	store, err := redis.Open(ctx, c.redisURL, redis.WithPrefix("shop:"), redis.WithObserver(collector.Observe))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }() // after the servers have stopped
	redis.SetDefault(store)

	if c.demo {
		return demo(ctx, store, c.delay, out)
	}
	shop := &shop{books: books{redis.Client(), "shop:"}, delay: c.delay}
	if err := shop.books.stockUp(ctx); err != nil {
		return err
	}
	return serve(ctx, c, shop.router(guards(store, shop), accessLog(out)), operator(store, collector), out)
}

func serve(ctx context.Context, c config, shop, operator http.Handler, out io.Writer) (err error) {
	if addr, err := net.ResolveTCPAddr("tcp", c.admin); err != nil || !addr.IP.IsLoopback() {
		return fmt.Errorf("-admin %s is no loopback address, and the operator's calls have no authentication", c.admin)
	}
	adminURL, stopAdmin, err := listen(c.admin, operator)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopAdmin()) }()
	shopURL, stopShop, err := listen(c.addr, shop)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, `Shop on %[1]s, operator's calls on %[2]s. Send each of these twice:

  curl -i %[1]s/payments -H 'X-User: ann' --json '{"order_id":"A-1","amount":100}'
  curl -i %[1]s/transfers -H 'X-User: ann' -H 'Idempotency-Key: t-1' --json '{"to":"bob","amount":5}'
  curl -i %[1]s/emails -H 'X-User: ann' --json '{"to":"bob@example.com"}'
  curl -i %[1]s/checkout -H 'X-User: ann' --json '{"items":[{"sku":"tea","count":30}]}'
  curl -i %[1]s/hooks/bank -H 'X-Bank-Token: demo' --json '{"id":"evt-1"}'

Then look:

  curl %[1]s/books
  curl %[2]s/doubts
  curl %[2]s/metrics

`, shopURL, adminURL)
	<-ctx.Done()
	fmt.Fprintln(out, "Finishing the requests under way.")
	return stopShop()
}

// listen serves until stop, which waits for the requests under way.
func listen(addr string, handler http.Handler) (url string, stop func() error, err error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "", nil, err
	}
	server := &http.Server{Handler: handler, ReadTimeout: 30 * time.Second}
	go func() { _ = server.Serve(listener) }() // it returns at Shutdown
	return "http://" + listener.Addr().String(), func() error {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
		defer cancel()
		return server.Shutdown(ctx)
	}, nil
}
