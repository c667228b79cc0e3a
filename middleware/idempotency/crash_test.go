package idempotency_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

const childRedis = "GINONCE_TEST_CHILD_REDIS"

// serveAsChild is a server in a process of its own. It prints its address, and
// "charged" for each charge. It then answers once it has read a line.
func serveAsChild(url string) {
	store, err := redis.Open(context.Background(), url)
	if err != nil {
		log.Fatal(err)
	}
	gin.SetMode(gin.TestMode)
	router := gin.New()
	router.POST("/pay", idempotency.New(store, user, idempotency.WithLease(shortLease)), func(c *gin.Context) {
		fmt.Println("charged")
		_, _ = fmt.Scanln()
		c.String(http.StatusCreated, "context: %v", c.Request.Context().Err())
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	log.Fatal(router.RunListener(listener))
}

// chargeInChild returns once a child process has charged and not yet answered.
func chargeInChild(t *testing.T, r *testkit.Redis) (process *os.Process, answer func() testkit.Response) {
	child := redistest.StartChild(t, childRedis+"="+r.URL)
	first := request("http://"+child.Hear(), payment)
	done := testkit.Go(func() testkit.Response { return testkit.Send(http.DefaultClient, first) })
	require.Equal(t, "charged", child.Hear())
	return child.Process, func() testkit.Response {
		child.Say("")
		return testkit.Receive(t, done)
	}
}

func TestAKilledServerIsNoReasonToChargeAgain(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	child, _ := chargeInChild(t, r)
	require.NoError(t, child.Kill())
	charges := func(*gin.Context) { t.Error("charged again") }
	patient := idempotency.WithWait(redistest.Timeout)

	refusal := serve(t, r.Store, charges, patient).pay()
	refusal.Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
	serve(t, r.Store, charges).send(otherPayment).Refused(t, http.StatusUnprocessableEntity, middleware.KeyReused)
	for _, inconclusive := range []gin.HandlerFunc{answers(http.StatusBadGateway), func(*gin.Context) {}} {
		serve(t, r.Store, charges, idempotency.WithRecover(inconclusive)).pay().Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
	}

	var lookUps atomic.Int32
	site := serve(t, r.Store, charges, patient, idempotency.WithRecover(func(c *gin.Context) {
		lookUps.Add(1)
		c.String(http.StatusCreated, "from the ledger")
	}))
	for _, retry := range testkit.Crowd(20, func(int) testkit.Response { return site.pay() }) {
		assert.Equal(t, "from the ledger", retry.Body)
	}
	assert.EqualValues(t, 1, lookUps.Load())
	assert.Equal(t, 1, r.Logged(`a record is in doubt" id=`+refusal.Problem().ID))
	assert.Equal(t, []string{"in_doubt"}, r.Outcomes(event.KindRecord))
}

func TestAPausedServersAnswerIsReplayed(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	child, answer := chargeInChild(t, r)
	redistest.Pause(t, child)
	site := serve(t, r.Store, panics, idempotency.WithWait(redistest.Timeout))
	site.pay().Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)

	redistest.Resume(t, child)
	first := answer()
	assert.Equal(t, "context: <nil>", first.Body)
	sameAnswer(t, first, site.pay())
	site.ran(t, 0)
}
