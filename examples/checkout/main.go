// Checkout reserves stock, charges, waits for the bank to decide, and ships, as a job. Unpaid or sold out, it undoes the rest.
// The code to copy is in job.go and shop.go.
//
// With -demo it plays orders whose webhook comes twice, early, late or never, and shows the books.
// With -unfinished it serves those orders in the console, beside a job in each state that the console knows.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/gin-gonic/gin"
	_ "modernc.org/sqlite"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/console"
	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/sqlstore"
)

func main() {
	isDemo := flag.Bool("demo", false, "play orders whose webhook comes twice, early, late or never, print the books and exit")
	unfinished := flag.Bool("unfinished", false, "start with the demo's orders and a job in each state, to try the console on")
	addr := flag.String("addr", "127.0.0.1:8080", "`address` of the shop and its console")
	flag.Parse()
	stage.Main("checkout", func(ctx context.Context) error {
		if *isDemo {
			return demo(ctx, os.Stdout)
		}
		return serve(ctx, *addr, *unfinished, os.Stdout)
	})
}

const schema = "CREATE TABLE stock_moves (order_id TEXT, item TEXT, units INTEGER)"

// site is a shop that is up, with its database and its stand-in providers.
type site struct {
	*shop
	url     string
	db      *sql.DB
	outside *standIn
	voucher *once.Job[Order, Voucher]
}

// withSite runs a shop until use returns. It then stops the server and the workers.
func withSite(db *sql.DB, store *sqlstore.Store, addr string, t terms, use func(*site) error) error {
	outside := newStandIn()
	s := &site{shop: newShop(store, outside, outside, t), db: db, outside: outside, voucher: defineVoucher(outside)}
	r := gin.New()
	s.routes(r)
	outside.routes(r.Group("/provider"))
	r.Any("/console/*page", gin.WrapH(http.StripPrefix("/console", console.New(store, stage.LocalOperator))))

	url, stopServer, err := stage.Listen(addr, r)
	if err != nil {
		return err
	}
	s.url, outside.webhookURL = url, url+"/hooks/bank"
	stopWorkers := stage.Work(store, s.checkout, s.voucher)
	return errors.Join(use(s), stopServer(), stopWorkers())
}

func serve(ctx context.Context, addr string, unfinished bool, out io.Writer) error {
	return stage.WithStore(ctx, schema, nil, func(db *sql.DB, store *sqlstore.Store) error {
		if unfinished {
			if err := playScenes(ctx, db, store, out); err != nil {
				return err
			}
		}
		return withSite(db, store, addr, usualTerms, func(s *site) error { return s.serve(ctx, unfinished, out) })
	})
}

func (s *site) serve(ctx context.Context, unfinished bool, out io.Writer) error {
	if unfinished {
		if err := leaveUnfinished(ctx, s, out); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, `Order a book, have the bank decide, and ask for the ending:

  curl -i %[1]s/orders/A-1 --json '{"item":"book","method":"transfer"}'
  curl -X POST '%[1]s/provider/decide?order=A-1&status=paid'
  curl -i %[1]s/orders/A-1

The status may be failed instead. The method card is paid at once, and the lamp is sold out.

Console: %[1]s/console/

`, s.url)
	_ = once.Watch(ctx, s.store, 10*time.Second, nil) // until an interrupt
	return nil
}
