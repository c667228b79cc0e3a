package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/middleware/nethttp"
)

const (
	fewCallers = 8
	itemLength = 98

	small, medium          = 100, 100_000
	storedLimit, bodyLimit = 1 << 20, 10 << 20
)

type item struct {
	SKU      string `json:"sku"`
	Name     string `json:"name"`
	Quantity int    `json:"quantity"`
	Cents    int    `json:"cents"`
}

// document returns items whose JSON has up to size bytes, and that JSON.
func (b *bench) document(size int) ([]item, []byte) {
	items := make([]item, (size-1)/itemLength)
	for i := range items {
		items[i] = item{rand.Text(), "Blue cotton shirt, medium", 1 + i%9, 1000 + i%9000}
	}
	text, err := json.Marshal(items)
	b.Check(err)
	return items, text
}

// place is a store, and the plainest way to use its server without ginonce.
type place struct {
	once.Store
	write func(ctx context.Context, key string, value []byte) error
	read  func(ctx context.Context, key string) ([]byte, error)
	reset func()
}

func (b *bench) sizesOnRedis() {
	server := redistest.Start(b)
	client := b.client(server.Addr)
	b.sizes(place{
		Store: b.open(server.URL()), reset: func() { server.Do("flushall") },
		write: func(ctx context.Context, key string, value []byte) error { return client.Set(ctx, key, value, 0).Err() },
		read:  func(ctx context.Context, key string) ([]byte, error) { return client.Get(ctx, key).Bytes() },
	})
}

func (b *bench) sizesOnSQL(d sqltest.Database, bytesType string) {
	db, store := b.openSQL(d)
	_, err := db.Exec("CREATE TABLE documents (k VARCHAR(100) PRIMARY KEY, v " + bytesType + ")")
	b.Check(err)
	write, read := d.SQL("INSERT INTO documents VALUES (?, ?)"), d.SQL("SELECT v FROM documents WHERE k = ?")
	b.sizes(place{
		Store: store, reset: func() {},
		write: func(ctx context.Context, key string, value []byte) error {
			_, err := db.ExecContext(ctx, write, key, value)
			return err
		},
		read: func(ctx context.Context, key string) (value []byte, err error) {
			err = db.QueryRowContext(ctx, read, key).Scan(&value)
			return value, err
		},
	})
}

// sizes stores a document through each interface, and reads it back. Every writer encodes it once.
func (b *bench) sizes(p place) {
	job := once.Define("sizes", func(ctx context.Context, _ []item) (string, error) {
		return once.Step(ctx, "run", noEffect, once.RerunOnFailure())
	})
	for _, size := range []int{small, medium, storedLimit} {
		items, text := b.document(size)
		answer := func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusCreated)
			b.Check(json.NewEncoder(w).Encode(items))
		}
		router, mux := gin.New(), http.NewServeMux()
		router.POST("/payments", idempotency.New(p.Store, by.Header("X-User")), gin.WrapF(answer))
		mux.Handle("POST /payments", nethttp.Wrap(idempotency.New(p.Store, by.Const("nethttp")))(http.HandlerFunc(answer)))
		keepers := []contender{
			{name: "one write", work: func(ctx context.Context, key string) error {
				value, _ := json.Marshal(items) // it has been encoded before
				return p.write(ctx, key, value)
			}},
			throughRouter("ginonce Gin", router),
			throughRouter("ginonce net/http", mux),
			{name: "ginonce Do", work: func(ctx context.Context, key string) error {
				_, err := once.Do(ctx, p.Store, key, func(context.Context) ([]item, error) { return items, nil })
				return err
			}},
			{name: "ginonce job", work: func(ctx context.Context, key string) error {
				_, err := job.Do(ctx, p.Store, key, items)
				return err
			}},
		}
		fmt.Printf("%d bytes, first\n", len(text))
		b.race(fewCallers, p.reset, keepers...)

		p.reset()
		again := make([]contender, len(keepers))
		for i, keeper := range keepers[:4] {
			again[i] = b.repeating(keeper, fmt.Sprint(size, "-"))
		}
		read := func(name string, use func(value []byte) error) contender {
			return contender{name: name, work: func(ctx context.Context, key string) error {
				value, err := p.read(ctx, fmt.Sprint(size, "-", key[len(key)-1:]))
				return cmp.Or(err, use(value))
			}}
		}
		fmt.Printf("%d bytes, again\n", len(text))
		b.race(fewCallers, func() {}, read("one read", func([]byte) error { return nil }), again[1], again[2])
		b.race(fewCallers, func() {}, read("one read, decoded", func(value []byte) error { return json.Unmarshal(value, new([]item)) }), again[3])
	}
}

// repeating does the work under ten keys, and returns a contender that does it again under those.
func (b *bench) repeating(c contender, prefix string) contender {
	for digit := range 10 {
		b.Check(c.work(context.Background(), prefix+strconv.Itoa(digit)))
	}
	return contender{name: c.name, work: func(ctx context.Context, key string) error { return c.work(ctx, prefix+key[len(key)-1:]) }}
}

// bodies has the handler bind its body, with and without the guard that takes its fingerprint.
func (b *bench) bodies() {
	server := redistest.Start(b)
	guard := idempotency.New(b.open(server.URL()), by.Header("X-User"))
	for _, size := range []int{small, medium, bodyLimit} {
		_, text := b.document(size)
		binding := func(name string, guard gin.HandlerFunc) contender {
			router, body := gin.New(), string(text)
			router.POST("/payments", guard, func(c *gin.Context) {
				b.Check(c.ShouldBindJSON(new([]item)))
				c.Data(http.StatusCreated, "application/json", []byte(receiptBody))
			})
			return contender{name: name, work: func(ctx context.Context, key string) error { return created(call(ctx, router, key, body)) }}
		}
		fmt.Printf("%d bytes\n", len(text))
		b.race(fewCallers, func() { server.Do("flushall") }, binding("minimal guard", minimalGuard(b.client(server.Addr))), binding("ginonce idempotency", guard))
	}
}
