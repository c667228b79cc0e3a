package main

import (
	"context"
	"errors"
	"strconv"

	goredis "github.com/redis/go-redis/v9"
)

// The shop's books. Each maps an entry to a count.
const (
	ledger = "ledger"
	outbox = "outbox"
	events = "events"
	stock  = "stock"
)

const firstStock = 40

var goods = []string{"tea", "mug", "pot"}

// books stands for the shop's database. It lives in Redis, so that two copies of the
// shop share it with nothing more to install.
type books struct {
	client goredis.UniversalClient
	prefix string
}

func (b books) add(ctx context.Context, book, entry string) error {
	return b.client.HIncrBy(ctx, b.prefix+book, entry, 1).Err()
}

func (b books) set(ctx context.Context, book string, counts map[string]any) error {
	return b.client.HSet(ctx, b.prefix+book, counts).Err()
}

func (b books) count(ctx context.Context, book, entry string) (int, error) {
	n, err := b.client.HGet(ctx, b.prefix+book, entry).Int()
	if errors.Is(err, goredis.Nil) {
		return 0, nil
	}
	return n, err
}

func (b books) read(ctx context.Context, book string) (map[string]int, error) {
	fields, err := b.client.HGetAll(ctx, b.prefix+book).Result()
	counts := map[string]int{}
	for entry, text := range fields {
		if counts[entry], err = strconv.Atoi(text); err != nil {
			break
		}
	}
	return counts, err
}

func (b books) total(ctx context.Context, book string) (sum int, err error) {
	counts, err := b.read(ctx, book)
	for _, n := range counts {
		sum += n
	}
	return sum, err
}

// stockUp fills the shelves, unless another copy of the shop has.
func (b books) stockUp(ctx context.Context) (err error) {
	for _, sku := range goods {
		err = errors.Join(err, b.client.HSetNX(ctx, b.prefix+stock, sku, firstStock).Err())
	}
	return err
}

func (b books) discard(ctx context.Context) (err error) {
	for _, book := range []string{ledger, outbox, events, stock} {
		err = errors.Join(err, b.client.Del(ctx, b.prefix+book).Err())
	}
	return err
}
