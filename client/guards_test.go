package client_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/client"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/middleware/nethttp"
	"github.com/ginonce/ginonce/sqlstore"
)

const childDatabase = "GINONCE_TEST_CHILD_DATABASE"

func TestMain(m *testing.M) {
	if dsn := os.Getenv(childDatabase); dsn != "" {
		serveAsChild(dsn)
	}
	sqltest.Main(m)
}

// shop is a guarded route, whose handler counts its charges.
type shop struct {
	http.Handler
	charges atomic.Int32
}

func newShop(store *testkit.Store, answer gin.HandlerFunc, opts ...idempotency.Option) *shop {
	r := gin.New()
	s := &shop{Handler: r}
	r.POST("/pay", idempotency.New(store.Records, by.Const("ann"), opts...), func(*gin.Context) { s.charges.Add(1) }, answer)
	return s
}

func paid(c *gin.Context) { c.String(http.StatusCreated, "paid") }

// inSequence gives each request to the next handler, and those that remain to the last.
func inSequence(handlers ...http.Handler) http.Handler {
	var requests atomic.Int32
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handlers[min(int(requests.Add(1)), len(handlers))-1].ServeHTTP(w, r)
	})
}

func losingReply(next http.Handler) http.Handler {
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	})
}

func cuttingReply(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})
}

func status(code int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) })
}

func connect(t *testing.T, handler http.Handler) (api *http.Client, url string) {
	site := testkit.Serve(t, handler)
	return &http.Client{Transport: client.New(site.Client().Transport)}, site.URL + "/pay"
}

func do(api *http.Client, request *http.Request) testkit.Response {
	response, err := api.Do(request)
	if err != nil {
		return testkit.Response{Err: err}
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return testkit.Response{Status: response.StatusCode, Header: response.Header, Body: string(body), Err: err}
}

func pay(api *http.Client, url string) testkit.Response {
	return do(api, testkit.Request(http.MethodPost, url, `{"order":7}`))
}

func requirePaid(t *testing.T, got testkit.Response, replayed bool) {
	t.Helper()
	require.NoError(t, got.Err)
	assert.Equal(t, []any{201, "paid", replayed}, []any{got.Status, got.Body, got.Replayed()})
}

func requireUnknown(t *testing.T, got testkit.Response, status int) client.UnknownError {
	t.Helper()
	var unknown *client.UnknownError
	require.ErrorAs(t, got.Err, &unknown)
	assert.Equal(t, status, unknown.Status)
	assert.NotEmpty(t, unknown.Key)
	return *unknown
}

func TestLostRepliesChargeOnce(t *testing.T) {
	t.Parallel()
	s := newShop(testkit.Embedded(t).Store, paid)
	api, url := connect(t, inSequence(losingReply(s), cuttingReply(s), status(502), s))
	requirePaid(t, pay(api, url), true)
	assert.EqualValues(t, 1, s.charges.Load())

	requirePaid(t, pay(api, url), false) // another call is another operation
}

func TestATryThatTimesOutWaitsThrough409(t *testing.T) {
	t.Parallel()
	store, gate := testkit.Embedded(t).Store, testkit.NewGate(t)
	s := newShop(store, func(c *gin.Context) { gate.Pass(); paid(c) })
	site := testkit.Serve(t, s)
	site.Client().Transport.(*http.Transport).ResponseHeaderTimeout = 2 * time.Second // the first try must reach the handler in this time
	answer := testkit.Go(func() testkit.Response {
		return pay(&http.Client{Transport: client.New(site.Client().Transport)}, site.URL+"/pay")
	})
	store.AwaitEvent(t, event.KindIdempotency, "in_progress")
	gate.Open()
	requirePaid(t, testkit.Receive(t, answer), true)
	assert.EqualValues(t, 1, s.charges.Load())
}

func TestAnOutageOfTheStoreIsOutlasted(t *testing.T) {
	t.Parallel()
	r, proxy := testkit.Proxied(t)
	s := newShop(r.Store, paid)
	api, url := connect(t, s)
	proxy.Down()
	answer := testkit.Go(func() testkit.Response { return pay(api, url) })
	r.AwaitEvent(t, event.KindIdempotency, "store_unavailable")
	proxy.Up()
	requirePaid(t, testkit.Receive(t, answer), false)
	assert.EqualValues(t, 1, s.charges.Load())
}

// serveAsChild prints its address, and "charged" for each charge. It answers none until it has read a line.
func serveAsChild(dsn string) {
	db, err := sql.Open("sqlite", dsn)
	if err != nil {
		log.Fatal(err)
	}
	store, err := sqlstore.Open(context.Background(), db)
	if err != nil {
		log.Fatal(err)
	}
	r := chi.NewRouter()
	awaitLine := sync.OnceFunc(func() { _, _ = fmt.Scanln() }) // a charge whose lease lapses rolls back, and comes again
	guard := nethttp.Wrap(idempotency.New(store, by.Const("ann"), idempotency.InTx(), idempotency.WithLease(time.Second)))
	r.With(guard).Post("/pay", func(w http.ResponseWriter, r *http.Request) {
		if _, err := sqlstore.Tx(r.Context()).ExecContext(r.Context(), "INSERT INTO payments VALUES (7)"); err != nil {
			log.Fatal(err)
		}
		fmt.Println("charged")
		awaitLine()
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "paid")
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	log.Fatal(http.Serve(listener, r))
}

func TestAPaymentCompletesOnceThroughAKilledServerAndALostReply(t *testing.T) {
	t.Parallel()
	d := sqltest.NewSQLite(t, "?_pragma=busy_timeout(10000)")
	db := d.Connect(t, 1)
	d.Exec(t, db, "CREATE TABLE payments (id)")
	var address atomic.Value
	start := func() *redistest.Child {
		child := redistest.StartChild(t, childDatabase+"="+d.DSN)
		address.Store(child.Hear())
		return child
	}
	network := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address.Load().(string))
	}}
	lost := false
	api := &http.Client{Transport: client.New(roundTrip(func(r *http.Request) (*http.Response, error) {
		response, err := network.RoundTrip(r)
		if err == nil && response.StatusCode == http.StatusCreated && !lost {
			lost, _ = true, response.Body.Close()
			return nil, io.ErrUnexpectedEOF
		}
		return response, err
	}))}

	first := start()
	answer := testkit.Go(func() testkit.Response { return pay(api, "http://127.0.0.1/pay") })
	require.Equal(t, "charged", first.Hear())
	first.End()
	start().Say("")
	requirePaid(t, testkit.Receive(t, answer), true)
	assert.Equal(t, []string{"7"}, d.Column(t, db, "SELECT id FROM payments"))
}

func TestTheKeyIsKeptThroughARedirect(t *testing.T) {
	t.Parallel()
	for _, code := range []int{http.StatusTemporaryRedirect, http.StatusPermanentRedirect} {
		s := newShop(testkit.Embedded(t).Store, paid)
		moved := http.RedirectHandler("/pay", code)
		api, url := connect(t, inSequence(losingReply(s), moved, moved, s))
		requirePaid(t, pay(api, url), true)
		assert.EqualValues(t, 1, s.charges.Load())
	}
}

func TestARedirectToTheResult(t *testing.T) {
	t.Parallel()
	s := newShop(testkit.Embedded(t).Store, func(c *gin.Context) { c.Redirect(http.StatusSeeOther, "/receipt") })
	api, url := connect(t, inSequence(s, status(503), status(200), s, status(404)))
	assert.Equal(t, 200, pay(api, url).Status)
	requireUnknown(t, pay(api, url), 404) // which must not look like a payment that was refused
	assert.EqualValues(t, 2, s.charges.Load())
}

func TestAHandlersOwn302IsFollowed(t *testing.T) {
	t.Parallel()
	s := newShop(testkit.Embedded(t).Store, func(c *gin.Context) { c.Redirect(http.StatusFound, "/receipt") })
	api, url := connect(t, inSequence(s, s, status(200)))
	assert.Equal(t, 200, pay(api, url).Status)
	assert.EqualValues(t, 1, s.charges.Load())
}

func TestARefusalAfterALostReplyIsUnknown(t *testing.T) {
	t.Parallel()
	for name, handlers := range map[string]func(*shop) []http.Handler{
		"on a new connection": func(s *shop) []http.Handler { return []http.Handler{losingReply(s), status(401)} },
		"after a redirect": func(s *shop) []http.Handler {
			return []http.Handler{losingReply(s), http.RedirectHandler("/pay", http.StatusTemporaryRedirect), status(401)}
		},
		"on a reused one, where net/http resends by itself": func(s *shop) []http.Handler {
			return []http.Handler{status(429), losingReply(s), status(401)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(testkit.Embedded(t).Store, paid)
			api, url := connect(t, inSequence(append(handlers(s), s)...))
			unknown := requireUnknown(t, pay(api, url), 401)

			requirePaid(t, do(api, testkit.Request("POST", url, `{"order":7}`, "Idempotency-Key", unknown.Key)), true)
			assert.EqualValues(t, 1, s.charges.Load())
		})
	}
}

func TestTheGuardsLastWords(t *testing.T) {
	t.Parallel()
	store := testkit.Embedded(t).Store
	t.Run("a replayed rejection is the answer", func(t *testing.T) {
		s := newShop(store, func(c *gin.Context) { c.Status(http.StatusPaymentRequired) })
		assert.Equal(t, 402, pay(connect(t, inSequence(losingReply(s), s))).Status)
	})
	t.Run("a replayed failure", func(t *testing.T) {
		requireUnknown(t, pay(connect(t, newShop(store, func(c *gin.Context) { c.Status(http.StatusBadGateway) }))), 502)
	})
	t.Run("an answer that was not kept", func(t *testing.T) {
		s := newShop(store, paid, idempotency.WithMaxResponse(1))
		unknown := requireUnknown(t, pay(connect(t, inSequence(losingReply(s), s))), 500)
		assert.Equal(t, idempotency.RecordID("POST /pay", "ann", unknown.Key), unknown.ID)
	})
	t.Run("a handler that wrote nothing", func(t *testing.T) {
		guard := nethttp.Wrap(idempotency.New(store.Records, by.Const("ann"), idempotency.WithScope("pay")))
		requireUnknown(t, pay(connect(t, guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))), 500)
	})
	t.Run("a mistake of the server's", func(t *testing.T) {
		pay(connect(t, newShop(store, paid, idempotency.WithKey(by.Value("unset"))))).Refused(t, 500, "misconfigured")
	})
	t.Run("doubt is recovered", func(t *testing.T) {
		s := newShop(store, func(c *gin.Context) { c.Status(http.StatusBadGateway) }, idempotency.WithRecover(paid))
		requirePaid(t, pay(connect(t, s)), false)
	})
}

func TestWhatCanNeverBeSentFailsPlainly(t *testing.T) {
	t.Parallel()
	secure := httptest.NewUnstartedServer(status(200))
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	plain := testkit.Serve(t, status(200))
	for want, request := range map[string]*http.Request{
		"certificate":                 testkit.Request("POST", secure.URL, ""),
		"HTTP response to HTTPS":      testkit.Request("POST", strings.Replace(plain.URL, "http", "https", 1), ""),
		"unsupported protocol scheme": testkit.Request("POST", "/pay", ""),
		"invalid header field value":  testkit.Request("POST", plain.URL, "", "Authorization", "token\n"),
	} {
		tries := 0
		err := do(&http.Client{Transport: client.New(roundTrip(func(r *http.Request) (*http.Response, error) {
			tries++
			return plain.Client().Transport.RoundTrip(r)
		}))}, request).Err
		assert.ErrorContains(t, err, want)
		assert.NotErrorAs(t, err, new(*client.UnknownError))
		assert.Equal(t, 1, tries, want)
	}
}
