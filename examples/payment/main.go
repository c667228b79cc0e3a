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
	"sync"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/embedded"
	"github.com/ginonce/ginonce/redis/metrics"
)

type config struct {
	demo, unfinished      bool
	addr, admin, redisURL string
	delay                 time.Duration
}

func main() {
	var c config
	flag.BoolVar(&c.demo, "demo", false, "send duplicates at the shop, print a tally and exit")
	flag.BoolVar(&c.unfinished, "unfinished", false, "start with some unfinished work, to try the console on")
	flag.StringVar(&c.addr, "addr", "127.0.0.1:8080", "`address` of the shop")
	flag.StringVar(&c.admin, "admin", "127.0.0.1:0", "loopback `address` of the console and /metrics")
	flag.StringVar(&c.redisURL, "redis", "", "Redis `URL` (default $REDIS_URL, or else an embedded Redis)")
	flag.DurationVar(&c.delay, "delay", 50*time.Millisecond, "how long the bank and the mail server take")
	flag.Parse()
	if c.redisURL == "" {
		c.redisURL = os.Getenv("REDIS_URL") // not the flag's default, which -help would print
	}

	stage.Main("payment", func(ctx context.Context) error { return run(ctx, c, os.Stdout) })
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
	if c.unfinished {
		leaveUnfinished(ctx, store, shop.books)
	}
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { _ = once.Watch(ctx, store, 5*time.Second, nil) })
	defer watching.Wait()
	defer stop()
	return serve(ctx, c, shop.router(guards(store, shop), accessLog(out)), operator(store, collector), out)
}

func serve(ctx context.Context, c config, shop, operator http.Handler, out io.Writer) (err error) {
	if addr, err := net.ResolveTCPAddr("tcp", c.admin); err != nil || !addr.IP.IsLoopback() {
		return fmt.Errorf("-admin %s is no loopback address, and the console has no authentication", c.admin)
	}
	adminURL, stopAdmin, err := stage.Listen(c.admin, operator)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopAdmin()) }()
	shopURL, stopShop, err := stage.Listen(c.addr, shop)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, `Shop on %[1]s, console on %[2]s/console/
Send each of these twice:

  curl -i %[1]s/payments -H 'X-User: ann' --json '{"order_id":"A-1","amount":100}'
  curl -i %[1]s/transfers -H 'X-User: ann' -H 'Idempotency-Key: t-1' --json '{"to":"bob","amount":5}'
  curl -i %[1]s/emails -H 'X-User: ann' --json '{"to":"bob@example.com"}'
  curl -i %[1]s/checkout -H 'X-User: ann' --json '{"items":[{"sku":"tea","count":30}]}'
  curl -i %[1]s/hooks/bank -H 'X-Bank-Token: demo' --json '{"id":"evt-1"}'

Then look:

  curl %[1]s/books
  curl %[2]s/metrics

`, shopURL, adminURL)
	<-ctx.Done()
	fmt.Fprintln(out, "Finishing the requests under way.")
	return stopShop()
}
