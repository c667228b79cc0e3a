// Worker sends invoices from a Redis Streams consumer group. The group delivers a
// message again until it is acknowledged, and once.Do keeps that from sending an
// invoice twice.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/embedded"
)

const group = "billing"

func main() {
	if err := run(context.Background(), os.Getenv("REDIS_URL"), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "worker:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string, out io.Writer) (err error) {
	if url == "" {
		server, err := embedded.Start()
		if err != nil {
			return err
		}
		defer func() { _ = server.Close() }() // its own store is not used
		url = server.URL()
		fmt.Fprintln(out, "Redis is embedded; set REDIS_URL to use a real one.")
	}
	prefix := "worker:" + rand.Text() + ":" // a real Redis remembers earlier runs
	store, err := redis.Open(ctx, url, redis.WithPrefix(prefix))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	redis.SetDefault(store)

	w := &worker{store: store, client: redis.Client(), stream: prefix + "invoices", out: out, mailer: &mailer{sent: map[string]int{}}}
	defer w.client.Del(ctx, w.stream)
	if err := w.publish(ctx, "1001", "1002", "1001", busyOnce, losesItsReply, bounces); err != nil {
		return err
	}
	fmt.Fprintln(out, "The first consumer dies before it acknowledges anything:")
	if err := w.consumeAndDie(ctx); err != nil {
		return err
	}
	fmt.Fprintln(out, "A second one takes over its messages:")
	if err := w.takeOver(ctx); err != nil {
		return err
	}
	fmt.Fprintln(out, "Emails sent for each invoice:", w.mailer.sent)
	return nil
}

type worker struct {
	store  *redis.Store
	client goredis.UniversalClient
	stream string
	mailer *mailer
	out    io.Writer
}

// handle reports whether the message may be acknowledged.
func (w *worker) handle(ctx context.Context, message goredis.XMessage) bool {
	// The key is the invoice's, not the message's: a producer may publish twice.
	invoice := fmt.Sprint(message.Values["invoice"])
	receipt, err := once.Do(ctx, w.store, "invoice:"+invoice, func(context.Context) (string, error) {
		return w.mailer.send(invoice)
	}, once.WithLabel("invoice"))
	switch {
	case err == nil:
		fmt.Fprintf(w.out, "  %s: %s\n", invoice, receipt)
	case errors.Is(err, errBounced): // a redelivery would only bounce again
		fmt.Fprintf(w.out, "  %s: given up: %v\n", invoice, err)
	case errors.Is(err, once.ErrOutcomeUnknown): // no redelivery can help; once.ListInDoubt has it
		fmt.Fprintf(w.out, "  %s: left to an operator: %v\n", invoice, err)
	default:
		fmt.Fprintf(w.out, "  %s: left for redelivery: %v\n", invoice, err)
		return false
	}
	return true
}

func (w *worker) publish(ctx context.Context, invoices ...string) error {
	err := w.client.XGroupCreateMkStream(ctx, w.stream, group, "0").Err()
	for _, invoice := range invoices {
		err = errors.Join(err, w.client.XAdd(ctx, &goredis.XAddArgs{Stream: w.stream, Values: []string{"invoice", invoice}}).Err())
	}
	return err
}

func (w *worker) consumeAndDie(ctx context.Context) error {
	streams, err := w.client.XReadGroup(ctx, &goredis.XReadGroupArgs{Group: group, Consumer: "first", Streams: []string{w.stream, ">"}}).Result()
	if err != nil {
		return err
	}
	for _, message := range streams[0].Messages {
		w.handle(ctx, message)
	}
	return nil
}

// takeOver claims at once. A real consumer sets MinIdle, and does this in a loop.
func (w *worker) takeOver(ctx context.Context) error {
	messages, _, err := w.client.XAutoClaim(ctx, &goredis.XAutoClaimArgs{Stream: w.stream, Group: group, Consumer: "second", Start: "0"}).Result()
	for _, message := range messages {
		if w.handle(ctx, message) {
			err = errors.Join(err, w.client.XAck(ctx, w.stream, group, message.ID).Err())
		}
	}
	return err
}
