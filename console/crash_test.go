package console_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
)

const childRedis = "GINONCE_TEST_CHILD_REDIS"

func shop(store once.Store, charge func(context.Context) (string, error)) *gin.Engine {
	r, order := gin.New(), by.JSON("order")
	opts := []idempotency.Option{idempotency.WithKey(order), idempotency.WithNote("order", order), idempotency.WithLease(3 * time.Second)}
	r.POST("/payments", idempotency.New(store, by.Const("ann"), opts...), func(c *gin.Context) {
		receipt, _ := charge(c)
		c.String(http.StatusCreated, receipt)
	})
	r.POST("/checkout", idempotency.New(store, by.Const("ann"), append(opts, idempotency.InSteps())...), func(c *gin.Context) {
		_, _ = once.Step(c, "order", func(context.Context) (int, error) { return 7, nil })
		receipt, _ := once.Step(c, "charge", charge)
		c.String(http.StatusCreated, receipt)
	})
	return r
}

// serveAsChild prints its address, and "charged" for each charge, after which it hangs.
func serveAsChild(url string) {
	gin.SetMode(gin.TestMode)
	store, err := redis.Open(context.Background(), url)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	log.Fatal(shop(store, func(context.Context) (string, error) { fmt.Println("charged"); select {} }).RunListener(listener))
}

func fromACrashToItsSettlement(t *testing.T, b browser) {
	r := testkit.Real(t)
	site := testkit.Serve(t, mount(shop(r.Records, func(context.Context) (string, error) { return "charged again", nil }), scanned(t, r.Records)))
	body := func(order string) string { return `{"order":"` + order + `"}` }
	b.goTo(site.URL + "/ops/")
	b.sees("Nothing is unfinished")

	child := redistest.StartChild(t, childRedis+"="+r.URL)
	addr := child.Hear()
	for order, path := range map[string]string{"A-1": "/payments", "A-2": "/payments", "A-3": "/checkout", "A-4": "/checkout"} {
		go testkit.Send(http.DefaultClient, testkit.Request(http.MethodPost, "http://"+addr+path, body(order)))
		require.Equal(t, "charged", child.Hear())
	}
	child.End()
	go func() { _ = once.Watch(t.Context(), r.Records, 100*time.Millisecond, nil) }()
	redistest.Await(t, "the alert is raised", func() bool {
		doubts, _ := once.ListInDoubt(t.Context(), r.Records)
		return len(doubts) == 4 && r.Logged("work was left unfinished") >= 4
	})
	openOrder := func(order string) {
		b.goTo(site.URL + "/ops/?note=" + order)
		b.click("POST /")
		b.sees("What to check", "its process died")
	}

	// A payment is settled by keyboard, after a slip.
	openOrder("A-1")
	b.fill("Body", "{\n"+`"receipt":"r-1"`)
	b.press(tab + enter)
	b.sees("This is not JSON", "at line 2, column 15")
	redistest.Await(t, "the invalid field has the focus", func() bool { return b.eval("document.activeElement.name") == "body" })
	b.press("\ue015" + end + "}" + tab + enter) // a line down
	b.sees("next retry will get this answer")
	b.click("Go back")
	b.click("Settle")
	b.click("Yes")
	b.sees("This request is done")
	assert.JSONEq(t, `{"receipt":"r-1"}`, site.Post("/payments", body("A-1")).Body)

	openOrder("A-2")
	b.click("Forget")
	b.sees("run the work again")
	b.click("Yes")
	b.sees("it is forgotten")
	assert.Equal(t, "charged again", site.Post("/payments", body("A-2")).Body)

	// One step is settled, and one forgotten.
	openOrder("A-3")
	b.fill("Its result", `"r-3"`)
	b.press(tab + enter)
	b.click("Yes")
	b.sees("No step needs you")
	assert.Equal(t, "r-3", site.Post("/checkout", body("A-3")).Body)
	openOrder("A-4")
	b.click("It did not happen")
	b.sees("run this step again")
	b.click("Yes")
	assert.Equal(t, "charged again", site.Post("/checkout", body("A-4")).Body)
	assert.Equal(t, 4, r.Logged("an operator changed a record"))
}
