package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// crash is an order, and the point at which its server is killed.
type crash struct {
	Order
	point string
}

func crashes() (all []crash) {
	add := func(item string, points ...string) {
		for _, point := range points {
			all = append(all, crash{Order{ID: fmt.Sprint("order-", len(all)), Item: item, Cents: 100}, point})
		}
	}
	for _, item := range []string{inStock, soldOut} {
		add(item, "before reserve", "after reserve", "before charge", "after charge", "before ship", "after ship")
		if item == soldOut {
			add(item, "before refund", "after refund", "before release", "after release")
		}
		add(item, "before the answer")
	}
	return all
}

// demo has a server die at each point of a checkout. No request is sent again: workers alone end the jobs.
func demo(ctx context.Context, shop *shop, outside *provider, out io.Writer) error {
	for _, c := range crashes() {
		if err := c.happen(ctx, shop.settings); err != nil {
			return err
		}
	}
	endings, did, err := workOff(ctx, shop)
	if err != nil {
		return err
	}

	var broken error
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "item\tkilled\ta worker ran\tending\tstock taken\tcents kept\tparcels")
	for _, c := range crashes() {
		got, err := booksOf(ctx, shop, outside, c.Order)
		if err != nil {
			return err
		}
		ran := cmp.Or(strings.Join(did[c.ID], ", "), "-")
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%d\t%d\n", c.Item, c.point, ran, endings[c.ID], got.units, got.cents, got.parcels)
		if want := balanced(c.Order); got != want {
			broken = errors.Join(broken, fmt.Errorf("a %s, killed %s: the books have %+v, want %+v", c.Item, c.point, got, want))
		}
	}
	if err := errors.Join(table.Flush(), broken); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nThe %s is sold out. No request was retried, and stock and money balance.\n", soldOut)
	return nil
}

func (c crash) happen(ctx context.Context, s settings) error {
	body, err := json.Marshal(c.Order)
	if err != nil {
		return err
	}
	s.StopAt = c.point
	server, err := stage.StartCopy(ctx, s)
	if err != nil {
		return err
	}
	return server.KillAt(ctx, c.point, stage.Request{Path: "/checkout", Key: c.ID, Body: string(body)})
}

// serveUntilKilled is the server of one crash. It has no workers, which would take up the jobs of those before it.
func serveUntilKilled(shop *shop) error {
	shop.point = func(_ Order, name string) {
		if name == shop.StopAt {
			fmt.Println(name)
			select {}
		}
	}
	return stage.ServeAsCopy(shop.router())
}

// workOff runs workers until every job has ended. It returns the endings and what the workers ran, by order.
func workOff(ctx context.Context, shop *shop) (endings map[string]once.State, did map[string][]string, err error) {
	var mu sync.Mutex
	endings, did = map[string]once.State{}, map[string][]string{}
	shop.point = func(order Order, name string) {
		if effect, ok := strings.CutPrefix(name, "after "); ok {
			mu.Lock()
			defer mu.Unlock()
			did[order.ID] = append(did[order.ID], effect)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	stop := shop.work(ctx)
	for _, c := range crashes() {
		if endings[c.ID], err = awaitEnding(ctx, shop.store, idempotency.RecordID("POST /checkout", "ann", c.ID)); err != nil {
			err = fmt.Errorf("a %s, killed %s: its job has not ended: %w", c.Item, c.point, err)
			break
		}
	}
	return endings, did, errors.Join(err, stop())
}

func awaitEnding(ctx context.Context, store once.Store, id string) (once.State, error) {
	for poll := time.Tick(50 * time.Millisecond); ; <-poll {
		if found, err := once.Inspect(ctx, store, id); err != nil || found.State == once.Done || found.State == once.Aborted {
			return found.State, err
		}
	}
}
