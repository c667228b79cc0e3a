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

// demo plays each scene. No request is sent again: workers alone end the jobs.
func demo(ctx context.Context, shop *shop, outside *provider, out io.Writer) error {
	for _, s := range scenes() {
		if err := s.begin(ctx, shop, outside); err != nil {
			return err
		}
	}
	endings, did, err := workOff(ctx, shop)
	if err != nil {
		return err
	}

	var broken error
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "item\ttrouble\ta worker ran\tending\tstock taken\tcents kept\tparcels")
	for _, s := range scenes() {
		got, err := booksOf(ctx, shop, outside, s.Order)
		if err != nil {
			return err
		}
		ran := cmp.Or(strings.Join(did[s.ID], ", "), "-")
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%d\t%d\n", s.Item, s.trouble, ran, endings[s.ID], got.units, got.cents, got.parcels)
		if want := balanced(s.Order, s.ending); got != want || endings[s.ID] != s.ending {
			broken = errors.Join(broken, fmt.Errorf("a %s, %s: it is %s with %+v, want %s with %+v", s.Item, s.trouble, endings[s.ID], got, s.ending, want))
		}
	}
	if err := errors.Join(table.Flush(), broken); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nThe %s is sold out. No request was retried, and stock and money balance.\n", soldOut)
	return nil
}

// begin leaves the scene's job to the workers.
func (s scene) begin(ctx context.Context, shop *shop, outside *provider) error {
	outside.misbehave(s.ID, s.script)
	if s.killAt == "" {
		return shop.checkout.Start(ctx, shop.store, s.ID, s.Order)
	}
	body, err := json.Marshal(s.Order)
	if err != nil {
		return err
	}
	doomed := shop.settings
	doomed.StopAt = s.killAt
	server, err := stage.StartCopy(ctx, doomed)
	if err != nil {
		return err
	}
	return server.KillAt(ctx, s.killAt, stage.Request{Path: "/checkout", Key: s.ID, Body: string(body)})
}

func (s scene) recordID(shop *shop) string {
	if s.killAt == "" {
		return shop.checkout.RecordID(s.ID)
	}
	return idempotency.RecordID("POST /checkout", "ann", s.ID)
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
	for _, s := range scenes() {
		if endings[s.ID], err = awaitEnding(ctx, shop.store, s.recordID(shop)); err != nil {
			err = fmt.Errorf("a %s, %s: its job has not ended: %w", s.Item, s.trouble, err)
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
