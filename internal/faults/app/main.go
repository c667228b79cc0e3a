// App is the server that the fault test breaks. It prints its address, and serves until its standard input ends.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ginonce/ginonce/component/lock"
	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/faults/provider"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/dedup"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// tester is the caller of every request.
const tester = "tester"

// guards is the code under test.
type guards struct {
	once, recovered, locked gin.HandlerFunc
	providerKey             func(*gin.Context) string
	// holding returns the lock's fence, and the context that says how long it is held.
	holding func(*gin.Context) (int64, context.Context, error)
}

func main() {
	ledger := flag.String("ledger", "", "the ledger's `URL`")
	plain := flag.Bool("plain", false, "use a plain SET NX guard")
	flag.Parse()
	logging.Disable()
	gin.SetMode(gin.ReleaseMode)
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}
	app := &application{ledger: *ledger, client: client, provider: provider.Client{URL: *ledger + "/provider", HTTP: client}}
	router := gin.New()
	router.Use(gin.RecoveryWithWriter(nil))
	if *plain {
		redisClient, _ := newClient()
		app.guards = plainGuards(redisClient)
	} else {
		app.useGinonce(router)
	}
	router.POST("/once", app.once, app.act)
	router.POST("/recovered", app.recovered, app.pay)
	router.POST("/locked", app.locked, app.hold)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	go func() { must(router.RunListener(listener)) }()
	fmt.Println(listener.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// store is either kind.
type store interface {
	once.Store
	lock.Store
}

func (a *application) ginonceGuards(store store) guards {
	caller, key := by.Const(tester), by.Query("key")
	return guards{
		once:        idempotency.New(store, caller, idempotency.WithKey(key)),
		recovered:   idempotency.New(store, caller, idempotency.WithKey(key), idempotency.WithRecover(a.lookUp)),
		locked:      dedup.New(store, key, dedup.WithWait(100*time.Millisecond)),
		providerKey: idempotency.ProviderKey,
		holding: func(c *gin.Context) (int64, context.Context, error) {
			fence, err := dedup.Lease(c).Fence(c.Request.Context())
			return fence, dedup.Lease(c).Context(), err
		},
	}
}

// application's effects go to the ledger and the provider, which are outside the store under test.
type application struct {
	guards
	ledger   string
	client   *http.Client
	provider provider.Client
	begin    func(context.Context) (transaction, error) // nil on Redis
}

func (a *application) tell(c *gin.Context, what string, facts url.Values) string {
	facts.Set("key", c.Query("key"))
	return a.post(what, facts)
}

func (a *application) post(what string, facts url.Values) string {
	response, err := a.client.Post(a.ledger+what+"?"+facts.Encode(), "", nil)
	if err != nil {
		panic(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		panic(err)
	}
	return string(body)
}

// work takes as long as the client says, and fails when it says.
func work(c *gin.Context, result string) {
	time.Sleep(requested(c))
	switch c.GetHeader("X-Fail") {
	case "panic":
		panic("as asked")
	case "502":
		c.Status(http.StatusBadGateway)
	default:
		c.String(http.StatusCreated, "%s", result)
	}
}

func requested(c *gin.Context) time.Duration {
	d, _ := time.ParseDuration(c.GetHeader("X-Take"))
	return d
}

func (a *application) act(c *gin.Context) { work(c, a.tell(c, "/start", url.Values{})) }

// hold reports the moments at which it surely held the lock: it reads the clock
// first, and then sees that the holding has not ended.
func (a *application) hold(c *gin.Context) {
	fence, held, err := a.holding(c)
	if err != nil {
		c.Status(http.StatusServiceUnavailable)
		return
	}
	holder, end := rand.Text(), time.Now().Add(requested(c))
	for {
		now := time.Now()
		if held.Err() != nil {
			c.Status(http.StatusServiceUnavailable)
			return
		}
		a.tell(c, "/held", url.Values{"holder": {holder}, "fence": {strconv.FormatInt(fence, 10)}, "at": {strconv.FormatInt(now.UnixNano(), 10)}})
		if now.After(end) {
			return
		}
		time.Sleep(min(time.Until(end), 20*time.Millisecond))
	}
}
