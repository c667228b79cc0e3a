package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/sqlstore"
)

// scene is an order, what the bank does about it, and how it must end.
type scene struct {
	title, item, method string
	terms               terms
	ending              int // the status route's last answer
	// The bank's part: before its first answer about the payment has arrived, and once the order has had its 202.
	early, later func(ctx context.Context, s *site, orderID string) error
}

var (
	eager     = terms{payWithin: time.Hour, askEvery: 300 * time.Millisecond}
	impatient = terms{payWithin: 300 * time.Millisecond, askEvery: time.Hour}
)

// Except under eager terms the bank is asked only once an hour, so nothing but its webhook ends a wait for it.
var scenes = []scene{
	{title: "the webhook comes twice", item: inStock, method: transfer, terms: usualTerms, ending: http.StatusOK, later: bankSays(paid, 2)},
	{title: "the webhook comes before the job waits", item: inStock, method: transfer, terms: usualTerms, ending: http.StatusOK, early: bankSays(paid, 1)},
	{title: "the webhook never comes", item: inStock, method: transfer, terms: eager, ending: http.StatusOK, later: bankSays(paid, 0)},
	{title: "paid after the stock was released", item: inStock, method: debit, terms: impatient, ending: http.StatusGone, later: payOnceReleased},
	{title: "never paid", item: inStock, method: transfer, terms: impatient, ending: http.StatusGone},
	{title: "the payment fails", item: inStock, method: transfer, terms: usualTerms, ending: http.StatusGone, later: bankSays(failed, 1)},
	{title: "the card is declined", item: inStock, method: expiredCard, terms: usualTerms, ending: http.StatusGone},
	{title: "paid, but sold out", item: soldOut, method: transfer, terms: usualTerms, ending: http.StatusGone, later: bankSays(paid, 1)},
}

func bankSays(status string, webhooks int) func(context.Context, *site, string) error {
	return func(ctx context.Context, s *site, orderID string) (err error) {
		s.outside.decide(orderID, status)
		for range webhooks {
			err = errors.Join(err, s.outside.sendWebhook(ctx, orderID))
		}
		return err
	}
}

func payOnceReleased(ctx context.Context, s *site, orderID string) error {
	for poll := time.Tick(20 * time.Millisecond); ; <-poll {
		if b, err := booksOf(ctx, s.db, s.outside, orderID); err != nil || b.units == 0 {
			return errors.Join(err, bankSays(paid, 1)(ctx, s, orderID))
		}
	}
}

// demo fails if the books do not balance, or if the library logs anything.
func demo(ctx context.Context, out io.Writer) error {
	var logged strings.Builder // its handler has a mutex
	err := stage.WithStore(ctx, schema, []sqlstore.Option{sqlstore.WithLogger(slog.New(slog.NewTextHandler(&logged, nil)))},
		func(db *sql.DB, store *sqlstore.Store) error { return playScenes(ctx, db, store, out) })
	if logged.Len() > 0 {
		err = errors.Join(err, fmt.Errorf("the library logged: %s", &logged))
	}
	if err == nil {
		fmt.Fprintln(out, "Stock and money balance, and nothing was logged.")
	}
	return err
}

// playScenes gives each a shop of its own, since their terms differ.
func playScenes(ctx context.Context, db *sql.DB, store *sqlstore.Store, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "order\tscene\tthe providers were asked to\tPOST\tGET\tstock taken\tcents kept\tparcels")
	for i, sc := range scenes {
		err := withSite(db, store, "127.0.0.1:0", sc.terms, func(s *site) error { return sc.play(ctx, s, fmt.Sprint("D-", i+1), table) })
		if err != nil {
			return errors.Join(table.Flush(), fmt.Errorf("%s: %w", sc.title, err))
		}
	}
	fmt.Fprintln(table)
	return table.Flush()
}

func (sc scene) play(ctx context.Context, s *site, orderID string, table io.Writer) error {
	var mu sync.Mutex
	var calls []string
	s.outside.setHook(orderID, func(call string) error {
		mu.Lock()
		defer mu.Unlock()
		if calls = append(calls, call); sc.early != nil && strings.Join(calls, " ") == "charge get" {
			return sc.early(ctx, s, orderID)
		}
		return nil
	})

	url := s.url + "/orders/" + orderID
	first, _, err := stage.Call(ctx, http.MethodPost, url, gin.H{"item": sc.item, "method": sc.method})
	if err == nil && sc.later != nil {
		err = sc.later(ctx, s, orderID)
	}
	last := http.StatusAccepted
	for err == nil && last == http.StatusAccepted {
		last, _, err = stage.Call(ctx, http.MethodGet, url, nil)
	}
	if err != nil {
		return err
	}

	got, err := booksOf(ctx, s.db, s.outside, orderID)
	mu.Lock()
	defer mu.Unlock()
	fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%d\t%d\t%d\n", orderID, sc.title, strings.Join(calls, ", "), first, last, got.units, got.cents, got.parcels)
	if want := balanced(sc.item, sc.ending == http.StatusOK); err == nil && (got != want || last != sc.ending) {
		err = fmt.Errorf("it ended with %d and %+v, want %d and %+v", last, got, sc.ending, want)
	}
	return err
}

// books are what an order has left behind: units out of stock, money kept, parcels sent, and payments that may yet succeed.
type books struct{ units, cents, parcels, pending int }

func booksOf(ctx context.Context, db *sql.DB, outside *standIn, order string) (b books, err error) {
	err = db.QueryRowContext(ctx, "SELECT -coalesce(sum(units), 0) FROM stock_moves WHERE order_id = ?", order).Scan(&b.units)
	outside.mu.Lock()
	defer outside.mu.Unlock()
	b.cents, b.parcels = outside.cents[order], outside.parcels[order]
	for _, payment := range outside.payments {
		if payment.order.ID == order && payment.Status == pending {
			b.pending++
		}
	}
	return b, err
}

// balanced returns the books that an order must leave: all or nothing.
func balanced(item string, sold bool) books {
	if !sold {
		return books{}
	}
	return books{units: 1, cents: prices[item], parcels: 1}
}
