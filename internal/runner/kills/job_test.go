package kills_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

func (p plan) recordID(order string) string {
	if p.Job == "Do" {
		return "job:" + p.Name + ":" + order
	}
	return idempotency.RecordID("POST /checkout", "ann", order)
}

func (s *shop) defineJob() *once.Job[string, bool] {
	undo := func(order, name string) once.Option {
		return once.Undo(func(ctx context.Context, _ bool) error { return second(s.call(order, name, false)(ctx)) }, once.RerunOnFailure())
	}
	reserve := func(ctx context.Context, order string) error {
		if s.Redis != "" {
			return s.lookedUp(ctx, order, "order", false, undo(order, "cancel"))
		}
		return second(once.Step(ctx, "order", func(ctx context.Context) (bool, error) { return true, s.insert(ctx, order, 1) }, once.InTx(),
			once.Undo(func(ctx context.Context, _ bool) error { return s.insert(ctx, order, -1) }, once.InTx())))
	}
	return once.Define(s.Name, func(ctx context.Context, order string) (bool, error) {
		if err := reserve(ctx, order); err != nil {
			return false, err
		}
		if err := s.lookedUp(ctx, order, "charge", false, undo(order, "refund")); err != nil {
			return false, err
		}
		err := s.lookedUp(ctx, order, "ship", s.Story == "sold out")
		if errors.Is(err, errRefused) {
			return false, once.Abort(err)
		}
		return true, err
	}, once.WithLease(s.lease()), once.WithWait(redistest.Timeout))
}

func (s *shop) jobRouter(store once.Store, job *once.Job[string, bool]) http.Handler {
	answer := func(c *gin.Context, err error) {
		switch {
		case errors.Is(err, once.ErrAborted) && errors.Is(err, errRefused):
			c.String(http.StatusGone, "undone")
		case err != nil:
			c.String(http.StatusBadGateway, "%v", err)
		default:
			c.String(http.StatusCreated, "shipped")
		}
	}
	r := gin.New()
	if s.Job == "Do" {
		r.POST("/checkout", func(c *gin.Context) { answer(c, second(job.Do(c, store, c.Query("order"), c.Query("order")))) })
	} else {
		r.POST("/checkout", s.guard(store), func(c *gin.Context) { answer(c, second(job.Run(c, c.Query("order")))) })
	}
	return r
}

func TestAJobIsStoppedEverywhereAndNeverRetried(t *testing.T) {
	onEachStore(t, func(t *testing.T, p plan, store once.Store, db *sql.DB) {
		for _, p.Job = range []string{"Do", "Run"} {
			for _, p.Story = range []string{"shipped", "sold out"} {
				for _, p.Trouble = range []string{killed, paused, cutOff} {
					own := p
					t.Run(p.Job+", "+p.Story+", "+p.Trouble, func(t *testing.T) {
						t.Parallel()
						own.leaveToWorkers(t, store, db)
					})
				}
			}
		}
	})
}

func (p plan) leaveToWorkers(t *testing.T, store once.Store, db *sql.DB) {
	books, balanced, status := p.openBooks(t, db), "1 1 1", http.StatusCreated
	if p.Story == "sold out" {
		balanced, status = "0 0 0", http.StatusGone
	}
	wake := p.stopFirstServer(t)
	shop := &shop{plan: p, point: func(string) error { return nil }}
	job := shop.defineJob()
	ctx, stop := context.WithCancel(t.Context())
	worker := testkit.Go(func() error { return once.Work(ctx, store, job) })
	defer func() {
		stop()
		require.NoError(t, testkit.Receive(t, worker))
	}()

	awaitBalance := func() (accepted int) {
		for point := range points {
			var found *record.Record
			redistest.Await(t, "no job is open", func() bool {
				var err error
				found, err = runner.Of(store).Read(ctx, p.recordID(p.order(point)))
				return errors.Is(err, record.ErrNotFound) || err == nil && !found.HasOpenJob()
			})
			if found == nil || found.Job == nil && !found.State.Ended() {
				assert.Equal(t, "0 0 0", books(point, "ship"), "no job was accepted at point %d", point)
			} else {
				accepted++
				assert.Equal(t, balanced, books(point, "ship"), "point %d", point)
			}
		}
		return accepted
	}
	require.Positive(t, awaitBalance())
	if p.Trouble == paused {
		wake()
		awaitBalance()
	}

	router := shop.jobRouter(store, job)
	for point, got := range testkit.Crowd(points, func(point int) *httptest.ResponseRecorder { return checkOut(router, p.order(point), "") }) {
		assert.Equal(t, []any{status, balanced}, []any{got.Code, books(point, "ship")}, "a late retry after point %d: %s", point, got.Body)
	}
}
