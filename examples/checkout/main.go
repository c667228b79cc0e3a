// Checkout reserves stock, charges a card and ships, as a job. Declined or sold out, it undoes the rest.
// With -demo it kills its server at each point and has the provider misbehave. It never retries, and shows what the
// workers finished or undid.
// With -unfinished it leaves a job in each state that the console knows.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/examples/internal/stage"
)

// settings are those of a server.
type settings struct {
	Database string
	Provider string // the URL of the bank and the warehouse
	StopAt   string // the point at which the demo kills it
}

type flags struct {
	demo, unfinished bool
	addr             string
}

func main() {
	stage.Main("checkout", func(ctx context.Context) error {
		var s settings
		if stage.IsCopy(&s) {
			return withShop(ctx, s, serveUntilKilled)
		}
		var f flags
		flag.BoolVar(&f.demo, "demo", false, "kill the server at each point of a checkout, have the provider misbehave, let workers end the jobs, and exit")
		flag.BoolVar(&f.unfinished, "unfinished", false, "start with a job in each state, to try the console on")
		flag.StringVar(&f.addr, "addr", "127.0.0.1:8080", "`address` of the shop and its console")
		flag.Parse()
		return run(ctx, f, os.Stdout)
	})
}

func run(ctx context.Context, f flags, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "checkout")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	outside := newProvider()
	url, stop, err := stage.Listen("127.0.0.1:0", outside)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()

	return withShop(ctx, settings{Database: filepath.Join(dir, "shop.db"), Provider: url}, func(shop *shop) error {
		if f.demo {
			return demo(ctx, shop, outside, out)
		}
		if f.unfinished {
			if err := leaveUnfinished(ctx, shop, outside, out); err != nil {
				return err
			}
		}
		return serve(ctx, shop, f.addr, out)
	})
}

func serve(ctx context.Context, shop *shop, addr string, out io.Writer) error {
	url, stop, err := stage.Listen(addr, shop.router())
	if err != nil {
		return err
	}
	fmt.Fprintf(out, `Send this twice, and then order a lamp, which is sold out, under another key:

  curl -i %[1]s/checkout -H 'X-User: ann' -H 'Idempotency-Key: c-1' --json '{"order_id":"A-1","item":"book","cents":100}'

Shop:    %[1]s/checkout
Console: %[1]s/console/

`, url)
	stopWork := shop.work(ctx)
	_ = once.Watch(ctx, shop.store, 10*time.Second, nil) // until an interrupt
	return errors.Join(stop(), stopWork())
}
