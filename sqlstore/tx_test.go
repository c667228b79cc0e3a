package sqlstore_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/sqlstore"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

const shortLease = 2 * time.Second

// ledger is a store beside the application's table, whose rows are the effects.
type ledger struct {
	*testkit.Store
	sqltest.Database
	t  *testing.T
	db *sql.DB
}

func newLedger(t *testing.T, d sqltest.Database, poolSize int, opts ...sqlstore.Option) *ledger {
	db := d.Connect(t, poolSize)
	d.Exec(t, db, "CREATE TABLE IF NOT EXISTS entries (k VARCHAR(200))")
	return &ledger{Store: sqltest.Open(t, db, opts...), Database: d, t: t, db: db}
}

func (l *ledger) enter(ctx context.Context, key string) error {
	return l.InTx(ctx, "INSERT INTO entries VALUES (?)", key)
}

func (l *ledger) entries(key string) int {
	return len(l.Column(l.t, l.db, "SELECT k FROM entries WHERE k = ?", key))
}

// route enters the request's key, and then runs then. A request with the header X-Retry succeeds instead.
func (l *ledger) route(outer, then gin.HandlerFunc, opts ...idempotency.Option) testkit.Site {
	return testkit.Serve(l.t, l.router(outer, then, opts...))
}

func (l *ledger) router(outer, then gin.HandlerFunc, opts ...idempotency.Option) *gin.Engine {
	r := gin.New()
	r.Any("/pay", gin.RecoveryWithWriter(nil), outer, idempotency.New(l.Records, by.Const("ann"), append(opts, idempotency.InTx())...), func(c *gin.Context) {
		switch err := l.enter(c, c.GetHeader("Idempotency-Key")); {
		case err != nil:
			c.String(http.StatusInternalServerError, "%v", err)
		case c.GetHeader("X-Retry") != "":
			c.String(http.StatusCreated, "retried")
		default:
			then(c)
		}
	})
	return r
}

func pay(site testkit.Site, key string) testkit.Response {
	return site.Post("/pay", "{}", "Idempotency-Key", key)
}

func retry(site testkit.Site, key string) testkit.Response {
	return site.Post("/pay", "{}", "Idempotency-Key", key, "X-Retry", "yes")
}

func paid(c *gin.Context) { c.String(http.StatusCreated, "paid") }

func atEachLevel(t *testing.T, test func(t *testing.T, d sqltest.Database, level sql.IsolationLevel)) {
	t.Parallel()
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		for _, level := range d.Levels() {
			t.Run(level.String(), func(t *testing.T) { test(t, d, level) })
		}
	})
}

func TestTheTableOfFirstAttempts(t *testing.T) {
	outer := func(c *gin.Context) {
		c.Next()
		if status := c.GetInt("outer status"); status != 0 {
			c.String(status, "from outside")
		}
	}
	const commits, replayed, runs = "commits", "replayed", "runs"
	atEachLevel(t, func(t *testing.T, d sqltest.Database, level sql.IsolationLevel) {
		l, leaveRows := newLedger(t, d, 4), func(c *gin.Context) { _, _ = sqlstore.Tx(c).QueryContext(c, "SELECT 1") }
		if d.Driver == sqltest.Pgxpool {
			leaveRows = func(c *gin.Context) { _, _ = pgxstore.Tx(c).Query(c, "SELECT 1") }
		}
		for name, row := range map[string]struct {
			handler gin.HandlerFunc
			status  int
			code    middleware.Code
			then    string
		}{
			"done":             {paid, 201, "", commits},
			"a status":         {func(c *gin.Context) { c.Status(http.StatusNoContent) }, 204, "", commits},
			"silence":          {func(*gin.Context) {}, 200, "", commits},
			"a stream":         {func(c *gin.Context) { paid(c); c.Writer.Flush() }, 201, "", commits},
			"rows left open":   {func(c *gin.Context) { leaveRows(c); paid(c) }, 201, "", commits},
			"rejected":         {func(c *gin.Context) { c.String(http.StatusPaymentRequired, "no") }, 402, "", replayed},
			"rejected, empty":  {func(c *gin.Context) { c.AbortWithStatus(http.StatusNotFound) }, 404, "", replayed},
			"not started":      {func(c *gin.Context) { c.Status(http.StatusTooManyRequests) }, 429, "", runs},
			"a failure":        {func(c *gin.Context) { c.String(http.StatusBadGateway, "no") }, 502, "", runs},
			"a late panic":     {func(c *gin.Context) { paid(c); c.Writer.Flush(); panic("no") }, 500, "", runs},
			"a late failure":   {func(c *gin.Context) { paid(c); c.Status(http.StatusBadGateway) }, 503, middleware.StoreUnavailable, runs},
			"only an error":    {func(c *gin.Context) { _ = c.Error(assert.AnError) }, 500, "", runs},
			"a rendered error": {func(c *gin.Context) { _ = c.Error(assert.AnError); c.Set("outer status", 422) }, 422, "", runs},
			"an outer failure": {func(c *gin.Context) { c.Set("outer status", 409) }, 409, "", runs},
			"an outer success": {func(c *gin.Context) { c.Set("outer status", 200) }, 500, middleware.Misconfigured, runs},
			"AllowRetry":       {func(c *gin.Context) { idempotency.AllowRetry(c); paid(c) }, 500, middleware.Misconfigured, runs},
			"too large":        {func(c *gin.Context) { c.String(200, strings.Repeat("x", 101)) }, 500, middleware.Misconfigured, runs},
			"its own commit":   {func(c *gin.Context) { _ = d.InTx(c, " /* mine */ commit"); paid(c) }, 503, middleware.StoreUnavailable, runs},
			"a commit, empty":  {func(c *gin.Context) { _ = d.InTx(c, "COMMIT") }, 503, middleware.StoreUnavailable, runs},
		} {
			site, key := l.route(outer, row.handler, idempotency.WithIsolation(level), idempotency.WithMaxResponse(100)), rand.Text()
			first := pay(site, key)
			assert.Equal(t, []any{row.status, row.code}, []any{first.Status, first.Problem().Code}, name)
			assert.Equal(t, row.then == commits, l.entries(key) == 1, name)
			second := retry(site, key)
			if row.then == runs {
				assert.Equal(t, "retried", second.Body, name)
			} else {
				assert.Equal(t, []any{first.Status, first.Body, true}, []any{second.Status, second.Body, second.Replayed()}, name)
			}
			assert.Equal(t, row.then != replayed, l.entries(key) == 1, name)
		}
		doubts, err := once.ListInDoubt(t.Context(), l.Records)
		require.NoError(t, err)
		assert.Empty(t, doubts)
	})
}

func TestOfManyDuplicatesAndNeighboursEachCommitsOnce(t *testing.T) {
	atEachLevel(t, func(t *testing.T, d sqltest.Database, level sql.IsolationLevel) {
		l, prefix := newLedger(t, d, 12, sqlstore.WithIsolation(level), sqltest.Patient), rand.Text()
		site := l.route(nil, paid)
		for _, answer := range testkit.Crowd(80, func(i int) testkit.Response { return pay(site, fmt.Sprint(prefix, i%20)) }) {
			assert.Contains(t, []int{201, 409}, answer.Status, answer.Body)
		}
		for i := range 20 {
			assert.Equal(t, 1, l.entries(fmt.Sprint(prefix, i)))
		}
		assert.Empty(t, l.Log())
	})
}

func TestWorkThatOutlastsItsLeaseCommits(t *testing.T) {
	atEachLevel(t, func(t *testing.T, d sqltest.Database, level sql.IsolationLevel) {
		l, gate, key := newLedger(t, d, 4), testkit.NewGate(t), rand.Text()
		site := l.route(nil, func(c *gin.Context) { gate.Pass(); paid(c) }, idempotency.WithIsolation(level), idempotency.WithLease(shortLease))
		first := testkit.Go(func() testkit.Response { return pay(site, key) })
		gate.Await(t)
		retry(l.route(nil, paid, idempotency.WithWait(shortLease*5/4)), key).Refused(t, http.StatusConflict, middleware.InProgress)

		waiter := testkit.Go(func() testkit.Response { return retry(l.route(nil, paid, idempotency.WithWait(time.Hour)), key) })
		l.AwaitWaiters(t, 1)
		gate.Open()
		assert.Equal(t, []string{"paid", "paid"}, []string{testkit.Receive(t, first).Body, testkit.Receive(t, waiter).Body})
		assert.Equal(t, 1, l.entries(key))
	})
}

func TestAJobInATransaction(t *testing.T) {
	atEachLevel(t, func(t *testing.T, d sqltest.Database, level sql.IsolationLevel) {
		l, key := newLedger(t, d, 4), rand.Text()
		do := func(then func(context.Context) error) (string, error) {
			return once.Do(t.Context(), l.Records, key, func(ctx context.Context) (string, error) {
				require.NoError(t, l.enter(ctx, key))
				return "entered", then(ctx)
			}, once.InTx(), once.WithIsolation(level))
		}
		_, err := do(func(context.Context) error { return assert.AnError })
		require.ErrorIs(t, err, assert.AnError)
		assert.Panics(t, func() { _, _ = do(func(context.Context) error { panic("no") }) })
		_, err = do(func(ctx context.Context) error { _, err := once.Do(ctx, l.Records, "inner", returns("x")); return err })
		require.ErrorContains(t, err, "could only commit apart")
		assert.Zero(t, l.entries(key))

		if d.Driver == sqltest.Pgxpool { // package pgxstore tests its own Tx
			return
		}
		var kept sqlstore.Querier
		for range 2 {
			result, err := do(func(ctx context.Context) error {
				kept = sqlstore.Tx(ctx)
				if d.Dialect == sqlstore.PostgreSQL {
					var actual string
					require.NoError(t, kept.QueryRowContext(ctx, "SHOW transaction_isolation").Scan(&actual))
					assert.Equal(t, strings.ToLower(level.String()), actual)
				}
				prepared, err := kept.PrepareContext(ctx, d.SQL("SELECT count(*) FROM entries WHERE k = ?"))
				require.NoError(t, err)
				var n int
				require.NoError(t, prepared.QueryRowContext(ctx, key).Scan(&n))
				assert.Equal(t, 1, n)
				return nil
			})
			require.NoError(t, err)
			assert.Equal(t, "entered", result)
		}
		assert.Equal(t, 1, l.entries(key))

		for _, q := range []sqlstore.Querier{kept, sqlstore.Tx(t.Context())} {
			_, execErr := q.ExecContext(t.Context(), "DELETE FROM entries")
			_, queryErr := q.QueryContext(t.Context(), "SELECT 1")
			_, prepareErr := q.PrepareContext(t.Context(), "SELECT 1")
			for _, err := range []error{execErr, queryErr, prepareErr, q.QueryRowContext(t.Context(), "SELECT 1").Scan(new(int))} {
				assert.ErrorContains(t, err, "InTx")
			}
		}
	})
}

func TestASkippedRequestAndAWebhookGetTheirTransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		l, statuses := newLedger(t, d, 4), []int{502, 200, 200, 400, 502, 200}
		next := func(c *gin.Context) {
			c.Status(statuses[0])
			statuses = statuses[1:]
		}
		r := l.router(nil, next, idempotency.Optional())
		r.POST("/hook", idempotency.Webhook(l.Records, by.Const("event"), idempotency.InTx()), func(c *gin.Context) {
			assert.NoError(t, l.enter(c.Request.Context(), "event"))
		}, next)
		site := testkit.Serve(t, r)
		for range 3 {
			site.Post("/pay", "")
		}
		assert.Equal(t, 2, l.entries(""))
		for range 4 {
			site.Post("/hook", "")
		}
		assert.Equal(t, 1, l.entries("event"))
		assert.Empty(t, statuses)
	})
}

func TestKeysThatLookAlikeStayApart(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		l, long, r := newLedger(t, d, 4), strings.Repeat("x", 3000), gin.New()
		r.POST("/", idempotency.Webhook(l.Records, by.Query("k"), idempotency.InTx()), paid)
		site := testkit.Serve(t, r)
		for _, key := range []string{"a", "A", "a+", "a%00", "a%ff", "a%fe", long + "1", long + "2"} {
			assert.Equal(t, []bool{false, true}, []bool{site.Post("/?k="+key, "").Replayed(), site.Post("/?k="+key, "").Replayed()})
		}
	})
}

func TestTheWorksDeadlineReachesQueriesThroughTheGinContext(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, direct, func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		endless := map[sqlstore.Dialect]string{
			sqlstore.PostgreSQL: "SELECT pg_sleep(20)", sqlstore.MySQL: "SELECT sleep(20)",
			sqlstore.SQLite: "INSERT INTO entries WITH RECURSIVE n AS (SELECT 1 i UNION ALL SELECT i + 1 FROM n) SELECT i FROM n WHERE i < 0",
		}[d.Dialect]
		site := l.route(func(c *gin.Context) {
			ctx, cancel := context.WithTimeout(c.Request.Context(), 2*time.Second) // the claim and the entry must come before it
			defer cancel()
			c.Request = c.Request.WithContext(ctx)
			c.Next()
		}, func(c *gin.Context) {
			assert.Error(t, d.InTx(c, endless))
			paid(c)
		})
		pay(site, "k").Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
		assert.Zero(t, l.entries("k"))
	})
}

func TestDoubtOutlastsADeployThatAddsInTxOrInSteps(t *testing.T) {
	l := newLedger(t, sqltest.NewSQLite(t, ""), 4)
	_, _ = once.Do(t.Context(), l.Records, "k", func(context.Context) (string, error) { return "", assert.AnError })
	for _, option := range []once.Option{once.InTx(), once.InSteps()} {
		_, err := once.Do(t.Context(), l.Records, "k", returns("again"), option)
		require.ErrorIs(t, err, once.ErrOutcomeUnknown)
	}
	_, _ = once.Do(t.Context(), l.Records, "k", func(context.Context) (string, error) { return "", assert.AnError }, once.InTx(), once.RerunOnFailure())
	_, err := once.Do(t.Context(), l.Records, "k", returns("again"), once.InTx())
	require.ErrorIs(t, err, once.ErrOutcomeUnknown, "a rerun that rolled back has settled nothing")
	_, err = once.Do(t.Context(), l.Records, "k", returns("again"), once.InTx(), once.InSteps())
	require.ErrorContains(t, err, "beside InSteps")
}

func TestAFullPoolNeitherDeadlocksNorCostsALease(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "WAL|^PostgreSQL$|^pgx$|^MySQL", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4, sqltest.Patient)
		site := l.route(nil, func(c *gin.Context) {
			assert.NoError(t, l.db.QueryRowContext(t.Context(), "SELECT 1").Scan(new(int)))
			paid(c)
		}, idempotency.WithLease(time.Hour)) // a claim that has queued for most of its lease is refused
		for _, answer := range testkit.Crowd(60, func(i int) testkit.Response { return pay(site, fmt.Sprint(i)) }) {
			assert.Equal(t, "paid", answer.Body, l.Log())
		}

		const lease = 2 * shortLease // each renewal opens a connection
		other, gate := sqltest.Open(t, d.Connect(t, 4)).Records, testkit.NewGate(t)
		neighbour := testkit.Go(func() error {
			_, err := once.Do(t.Context(), l.Records, "neighbour", func(context.Context) (bool, error) { gate.Pass(); return true, nil })
			return err
		})
		gate.Await(t)
		_, err := once.Do(t.Context(), l.Records, "k", func(ctx context.Context) (string, error) {
			for range 3 {
				conn, err := l.db.Conn(ctx)
				require.NoError(t, err)
				defer func() { _ = conn.Close() }()
			}
			gate.Open() // its ending now waits for a connection
			_, err := once.Do(t.Context(), other, "k", returns("rival"), once.RerunOnFailure(), once.WithWait(lease*3/2))
			assert.ErrorIs(t, err, once.ErrInProgress)
			return "", ctx.Err()
		}, once.RerunOnFailure(), once.WithLease(lease))
		require.NoError(t, err)
		require.NoError(t, testkit.Receive(t, neighbour))
	})
}

func TestOuterMiddlewareMayWriteAfterAnEmptyAnswer(t *testing.T) {
	t.Parallel()
	l := newLedger(t, sqltest.NewSQLite(t, "?_pragma=busy_timeout(60000)"), 4)
	audit := func(c *gin.Context) {
		c.Next()
		l.Exec(t, l.db, "INSERT INTO entries VALUES ('audit')")
	}
	// An empty 200 may be only the start of an envelope, so its transaction waits, and in the end rolls back.
	for status, want := range map[int][2]int{204: {204, 1}, 303: {303, 1}, 404: {404, 0}, 200: {503, 0}} {
		key := fmt.Sprint(status)
		assert.Equal(t, want, [2]int{pay(l.route(audit, func(c *gin.Context) { c.Status(status) }), key).Status, l.entries(key)})
	}
	assert.Equal(t, 1, l.Logged("write a body, or answer 204"))

	inDoubt := idempotency.WithVerdict(func(*gin.Context, int, []byte) middleware.Verdict { return middleware.InDoubt })
	assert.Equal(t, [2]int{200, 0}, [2]int{pay(l.route(audit, func(*gin.Context) {}, inDoubt), "k").Status, l.entries("k")})
}

func TestNoWayAroundTheTransaction(t *testing.T) {
	l := newLedger(t, sqltest.NewSQLite(t, ""), 4)
	var r *gin.Engine
	r = l.router(nil, func(c *gin.Context) {
		c.Request.URL.Path = c.GetHeader("Idempotency-Key")
		r.HandleContext(c)
	})
	r.ContextWithFallback = true
	r.POST("/forwarded", paid)
	r.POST("/nested", idempotency.New(l.Records, by.Const("ann"), idempotency.InTx()),
		idempotency.New(l.Records, by.Const("ann"), idempotency.InTx(), idempotency.WithSkip(func(*gin.Context) bool { return true })), paid)
	r.POST("/steps", idempotency.New(l.Records, by.Const("ann"), idempotency.InSteps()), func(c *gin.Context) {
		_, err := once.Step(c, "enter", func(context.Context) (bool, error) { return true, l.enter(c, "by a step") }, once.InTx())
		assert.NoError(t, err)
	})
	site := testkit.Serve(t, r)
	pay(site, "/forwarded").Refused(t, http.StatusServiceUnavailable, middleware.StoreUnavailable)
	site.Post("/nested", "", "Idempotency-Key", "K").Refused(t, http.StatusInternalServerError, middleware.Misconfigured)
	site.Post("/steps", "", "Idempotency-Key", "K")
	assert.Equal(t, []string{"by a step"}, l.Column(t, l.db, "SELECT k FROM entries"))
}
