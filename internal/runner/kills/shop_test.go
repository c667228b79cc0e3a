package kills_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
)

// provider replays its first answer to a key, refusals included.
type provider struct {
	mu      sync.Mutex
	answers map[string]int
	effects map[string]int
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := r.FormValue("key")
	switch {
	case p.answers[key] != 0, r.URL.Path == "/find":
	case r.FormValue("refuse") == "true":
		p.answers[key] = http.StatusPaymentRequired
	default:
		p.answers[key] = http.StatusOK
		p.effects[r.FormValue("order")+r.URL.Path]++
	}
	w.WriteHeader(cmp.Or(p.answers[key], http.StatusNotFound))
}

func (p *provider) net(order, done, undone string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.effects[order+"/"+done] - p.effects[order+"/"+undone]
}

// shop is the first server, which meets its story's refusal, or a later one, which does not.
type shop struct {
	plan
	first bool
	point func(order string) error
}

var errRefused = errors.New("refused")

func checkOut(router http.Handler, order, card string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	router.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/checkout?order="+order+"&card="+card, nil))
	return w
}

// lease is short only for the first server, whose lapses the test waits for. A later one must keep its lease on a busy machine.
func (s *shop) lease() time.Duration {
	if s.first {
		return 1500 * time.Millisecond
	}
	return 10 * time.Second
}

func (s *shop) guard(store once.Store) gin.HandlerFunc {
	order := by.Query("order")
	return idempotency.New(store, by.Const("ann"), idempotency.WithKey(order), idempotency.WithFingerprint(order),
		idempotency.InSteps(), idempotency.WithLease(s.lease()), idempotency.WithWait(redistest.Timeout))
}

func (s *shop) router(store once.Store) http.Handler {
	r := gin.New()
	r.POST("/checkout", s.guard(store), s.handle)
	return r
}

func (s *shop) handle(c *gin.Context) {
	order := c.Query("order")
	steps := []func() error{
		func() error { return s.book(c, order, "order", 1) },
		func() error { return s.lookedUp(c, order, "charge", s.Story == "declined" && c.Query("card") == "old") },
	}
	if s.Story == "refunded" {
		steps = append(steps, func() error { return s.lookedUp(c, order, "ship", s.first) })
	}
	if s.Story == "deployed" && !s.first {
		steps = []func() error{ // one step is added, and one has moved ahead
			func() error { return s.lookedUp(c, order, "screen", false, once.Added()) },
			func() error { return s.lookedUp(c, order, "charge", false, once.Added()) },
			steps[0],
		}
	}
	steps = append(steps, func() error { return second(once.Step(c, "mail", s.call(order, "mail", false), once.RerunOnFailure())) })

	for i, step := range steps {
		err := step()
		if errors.Is(err, errRefused) && s.undo(c, order, i > 1) == nil {
			c.String(http.StatusPaymentRequired, "undone")
			return
		}
		if err != nil {
			c.String(http.StatusBadGateway, "%v", err)
			return
		}
	}
	c.String(http.StatusCreated, "paid")
}

func (s *shop) undo(c *gin.Context, order string, charged bool) (err error) {
	if charged {
		err = s.lookedUp(c, order, "refund", false)
	}
	return cmp.Or(err, s.book(c, order, "cancel", -1), once.StartOver(c))
}

func second(_ bool, err error) error { return err }

// book is a transaction where there are any.
func (s *shop) book(c *gin.Context, order, name string, n int) error {
	if s.Redis != "" {
		return s.lookedUp(c, order, name, false)
	}
	return second(once.Step(c, name, func(ctx context.Context) (bool, error) { return true, s.insert(ctx, order, n) }, once.InTx()))
}

func (s *shop) insert(ctx context.Context, order string, n int) error {
	return s.around(order, func() error {
		_, err := sqlstore.Tx(ctx).ExecContext(ctx, s.Database.SQL("INSERT INTO orders VALUES (?, ?)"), order, n)
		return err
	})
}

func (s *shop) lookedUp(ctx context.Context, order, name string, refuse bool, opts ...once.Option) error {
	return second(once.StepOrRecover(ctx, name, s.call(order, name, refuse), func(ctx context.Context) (result, found bool, err error) {
		status, err := s.ask(ctx, order, "find", false)
		return true, status == http.StatusOK, err
	}, opts...))
}

func (s *shop) call(order, name string, refuse bool) func(context.Context) (bool, error) {
	return func(ctx context.Context) (bool, error) {
		return true, s.around(order, func() error {
			status, err := s.ask(ctx, order, name, refuse)
			if status == http.StatusPaymentRequired {
				return once.Reject(errRefused)
			}
			return err
		})
	}
}

// ask takes no notice of ctx's end, so that a server that wakes does send what it was about to.
func (s *shop) ask(ctx context.Context, order, name string, refuse bool) (status int, err error) {
	response, err := http.Post(fmt.Sprintf("%s/%s?order=%s&refuse=%t&key=%s", s.Provider, name, order, refuse, once.ProviderKey(ctx)), "", nil)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func (s *shop) around(order string, effect func() error) error {
	if err := s.point(order); err != nil {
		return err
	}
	err := effect()
	return cmp.Or(s.point(order), err)
}
