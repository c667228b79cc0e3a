package metrics_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/metrics"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestWhatIsExported(t *testing.T) {
	collector, registry := metrics.New(), prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	r, proxy := testkit.Proxied(t, redis.WithObserver(collector.Observe))
	store, router := r.Store.Store, gin.New()
	router.GET("/metrics", gin.WrapH(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
	router.POST("/pay/:id", idempotency.New(store, by.Const("ann"), idempotency.WithKey(by.Param("id"))), func(c *gin.Context) {
		c.Status(map[bool]int{true: http.StatusBadGateway, false: http.StatusCreated}[c.Param("id") == "secret0"])
	})
	site := testkit.Serve(t, router)
	exported := func(lines ...string) {
		t.Helper()
		page := site.Do("GET", "/metrics", "").Body
		assert.NotContains(t, page, "secret")
		for _, line := range lines {
			assert.Contains(t, page, "\nginonce_"+line+"\n")
		}
	}

	for i := range 10 {
		site.Post(fmt.Sprint("/pay/secret", i/2), "")
	}
	lease, err := lock.TryAcquire(t.Context(), store, "secret", lock.WithLabel("bad\xff"), lock.WithLease(time.Hour))
	require.NoError(t, err)
	r.Client.Del(t.Context(), "secret")
	require.ErrorIs(t, lease.Release(), lock.ErrLost)
	exported(
		`outcomes_total{kind="idempotency",label="POST /pay/:id",outcome="ran"} 5`,
		`outcomes_total{kind="idempotency",label="POST /pay/:id",outcome="replayed"} 5`,
		`wait_seconds_count{kind="idempotency",label="POST /pay/:id"} 10`,
		`hold_seconds_count{kind="idempotency",label="POST /pay/:id"} 5`,
		`records_in_doubt_total{label="POST /pay/:id"} 1`,
		`leases_lost_total{kind="lock",label="bad?"} 1`,
		`hold_seconds_count{kind="lock",label="bad?"} 1`,
		`redis_errors_total 0`)

	_, err = once.Do(t.Context(), store, "secret", func(context.Context) (int, error) { proxy.Down(); return 1, nil }, once.WithLabel("job"))
	require.NoError(t, err)
	exported(`writes_pending 1`, `sql_errors_total 0`, `outcomes_total{kind="job",label="job",outcome="ran"} 1`, `records_in_doubt_total{label="job"} 0`)
	assert.NotContains(t, site.Do("GET", "/metrics", "").Body, "redis_errors_total 0")
	proxy.Up()
	require.NoError(t, r.Close())
	exported(`writes_pending 0`, `writes_dropped_total 0`)
}

func TestAFailedSQLCallIsNoRedisError(t *testing.T) {
	collector, registry := metrics.New(), prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	database := sqltest.NewSQLite(t, "")
	db := database.Connect(t, 4)
	store := sqltest.Open(t, db, sqlstore.WithObserver(collector.Observe))
	database.Exec(t, db, "DROP TABLE ginonce_records")
	_, err := once.Inspect(t.Context(), store.Records, "k")
	require.ErrorIs(t, err, once.ErrUnavailable)

	page := testkit.Serve(t, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})).Do("GET", "/", "").Body
	assert.Contains(t, page, "\nginonce_redis_errors_total 0\n")
	assert.Regexp(t, `\nginonce_sql_errors_total [1-9]`, page)
}

// OpenMetrics drops a counter's _total from its family's name, and no name may belong to two families.
func TestNoNamesClashInOpenMetrics(t *testing.T) {
	collector, registry := metrics.New(), prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	collector.Observe(event.Event{Kind: event.KindJob, Outcome: "ran", Waited: 1, Duration: 2})
	collector.Observe(event.Event{Kind: event.KindRecord, Outcome: "lost"})
	collector.Observe(event.Event{Kind: event.KindRecord, Outcome: "unfinished"})
	collector.Observe(event.Event{Kind: event.KindBacklog, Outcome: "due"})
	site := testkit.Serve(t, promhttp.HandlerFor(registry, promhttp.HandlerOpts{EnableOpenMetrics: true}))
	page := site.Do("GET", "/", "", "Accept", "application/openmetrics-text; version=1.0.0").Body
	require.Contains(t, page, "\n# EOF\n")

	families := regexp.MustCompile(`(?m)^# TYPE (\w+) (\w+)$`).FindAllStringSubmatch(page, -1)
	descriptions := make(chan *prometheus.Desc, 100)
	collector.Describe(descriptions)
	require.Len(t, families, len(descriptions), "the page has every metric")
	suffixes := map[string][]string{"gauge": {""}, "counter": {"", "_total", "_created"}, "histogram": {"", "_bucket", "_count", "_sum", "_created"}}
	taken := map[string]bool{}
	for _, family := range families {
		require.Contains(t, suffixes, family[2])
		for _, suffix := range suffixes[family[2]] {
			assert.False(t, taken[family[1]+suffix], family[0])
			taken[family[1]+suffix] = true
		}
	}
}

func TestTheAlertsHaveTheirMetrics(t *testing.T) {
	collector, registry := metrics.New(), prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	store := sqltest.Open(t, sqltest.NewSQLite(t, "").Connect(t, 4), sqlstore.WithObserver(collector.Observe))
	_, _ = once.Do(t.Context(), store.Records, "k", func(ctx context.Context) (int, error) {
		return once.Step(ctx, "charge", func(context.Context) (int, error) { return 0, assert.AnError })
	}, once.InSteps(), once.WithLabel("checkout"))
	refund := once.Define("refund", func(context.Context, int) (int, error) { return 0, once.Abort(assert.AnError) })
	_, _ = refund.Do(t.Context(), store.Records, "undone", 1)
	require.NoError(t, refund.Start(t.Context(), store.Records, "due", 1))
	go func() { _ = once.Watch(t.Context(), store.Records, time.Hour, nil) }()
	store.AwaitEvent(t, event.KindWatch, "round")
	collector.Observe(event.Event{Kind: event.KindLock, Outcome: "lost"})
	collector.Observe(event.Event{Kind: event.KindBacklog, Outcome: "stalled", Label: "email", Count: 3, Duration: time.Minute})

	page := testkit.Serve(t, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})).Do("GET", "/", "").Body
	for _, line := range []string{
		`jobs_due{name="refund"} 1`, `jobs_stalled{name="refund"} 0`, `outcomes_total{kind="job",label="refund",outcome="aborted"} 1`,
		`jobs_due{name="email"} 3`, `jobs_late_seconds{name="email"} 60`, `jobs_stalled{name="email"} 1`,
		"records_unfinished 1", `records_left_unfinished_total{label="checkout"} 1`, `outcomes_total{kind="step",label="checkout",outcome="failed"} 1`,
	} {
		assert.Contains(t, page, "\nginonce_"+line+"\n")
	}
	assert.NotContains(t, page, "ginonce_oldest_unfinished_seconds 0\n")
	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)
	for _, name := range regexp.MustCompile(`ginonce_\w+`).FindAllString(string(rules), -1) {
		assert.Contains(t, page, "# TYPE "+name+" ")
	}
}
