package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/redis"
)

const crowd = 100

// A scene sends traffic and says what it saw. With the guard it must see want.
var scenes = []struct {
	name, want string
	play       func(*visitor) string
}{
	{"payment: 100 copies at once", "charges: 1", func(v *visitor) string {
		v.atOnce(crowd, func(int) { v.pay(100) })
		return fmt.Sprint("charges: ", v.total(ledger))
	}},
	{"  a retry after the answer", "201, replayed", func(v *visitor) string { return v.pay(100) }},
	{"  the same order, another amount", "422", func(v *visitor) string { return v.pay(999) }},
	{"  a decline, and then a lower amount", "402, then 201", func(v *visitor) string {
		const order = `{"order_id":"A-2","amount":%d}`
		return v.post("/payments", order, cardLimit+1) + ", then " + v.post("/payments", order, cardLimit)
	}},
	{"email: a double click", "messages: 1", func(v *visitor) string {
		v.atOnce(2, func(int) { v.post("/emails", `{"to":"%s@example.com"}`, v.name) })
		return fmt.Sprint("messages: ", v.total(outbox))
	}},
	{"inventory: 100 overlapping carts", "served: 100, oversold: 0", (*visitor).rushTheShelves},
}

// demo plays the scenes against a guarded shop and an unguarded one.
func demo(ctx context.Context, store *redis.Store, delay time.Duration, out io.Writer) error {
	guarded, err := playAll(ctx, delay, func(s *shop) routeGuards { return guards(store, s) })
	if err != nil {
		return err
	}
	unguarded, err := playAll(ctx, delay, func(*shop) routeGuards { return routeGuards{} })
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprint(table, "\n\twith ginonce\twithout\n")
	for i, scene := range scenes {
		fmt.Fprintf(table, "%s\t%s\t%s\n", scene.name, guarded[i], unguarded[i])
		if guarded[i] != scene.want {
			err = errors.Join(err, fmt.Errorf("%s: want %q", strings.TrimSpace(scene.name), scene.want))
		}
	}
	return errors.Join(table.Flush(), err)
}

func playAll(ctx context.Context, delay time.Duration, guard func(*shop) routeGuards) (seen []string, err error) {
	name := rand.Text() // a real Redis remembers earlier runs
	s := &shop{books: books{redis.Client(), "shop:demo:" + name + ":"}, delay: delay}
	url, stop, err := stage.Listen("127.0.0.1:0", s.router(guard(s)))
	if err != nil {
		return nil, err
	}
	v := &visitor{ctx: ctx, url: url, name: name, books: s.books, err: s.books.stockUp(ctx)}
	for _, scene := range scenes {
		seen = append(seen, scene.play(v))
	}
	http.DefaultClient.CloseIdleConnections()
	return seen, errors.Join(v.err, stop(), s.books.discard(context.WithoutCancel(ctx)))
}

// visitor is a client of the shop. It remembers its first failure.
type visitor struct {
	ctx       context.Context
	url, name string
	books     books

	mu  sync.Mutex
	err error
}

func (v *visitor) pay(amount int) string {
	return v.post("/payments", `{"order_id":"A-1","amount":%d}`, amount)
}

func (v *visitor) rushTheShelves() string {
	answers := make([]string, crowd)
	v.atOnce(crowd, func(i int) {
		answers[i] = v.post("/checkout", `{"items":[{"sku":%q,"count":1},{"sku":%q,"count":1}]}`, goods[i%3], goods[(i+1)%3])
	})
	tally := map[string]int{}
	for _, answer := range answers {
		tally[answer]++
	}
	sold, gone := 2*tally["201"], len(goods)*firstStock-v.total(stock)
	return fmt.Sprintf("served: %d, oversold: %d", tally["201"]+tally["410"], sold-gone)
}

func (v *visitor) atOnce(n int, send func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { send(i) })
	}
	wg.Wait()
}

// post returns the answer's status, and whether it was a replay.
func (v *visitor) post(path, format string, args ...any) string {
	request, err := http.NewRequestWithContext(v.ctx, http.MethodPost, v.url+path, strings.NewReader(fmt.Sprintf(format, args...)))
	if v.failed(err) {
		return ""
	}
	request.Header = http.Header{"X-User": {v.name}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(request)
	if v.failed(err) || v.failed(response.Body.Close()) {
		return ""
	}
	if response.Header.Get("Idempotent-Replayed") == "true" {
		return fmt.Sprint(response.StatusCode, ", replayed")
	}
	return fmt.Sprint(response.StatusCode)
}

func (v *visitor) total(book string) int {
	sum, err := v.books.total(v.ctx, book)
	v.failed(err)
	return sum
}

func (v *visitor) failed(err error) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.err == nil {
		v.err = err
	}
	return err != nil
}
