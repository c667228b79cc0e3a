package idempotency_test

import (
	"bufio"
	"context"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// inEachMode runs a test with InTx and with InSteps. use fails unless the request has its transaction or its steps.
func inEachMode(t *testing.T, test func(t *testing.T, store once.Store, mode idempotency.Option, use func(*gin.Context) error)) {
	t.Run("InTx", func(t *testing.T) {
		sqltest.Each(t, "", func(t *testing.T, d sqltest.Database) {
			test(t, sqltest.OnSQL(t, d).Records, idempotency.InTx(), func(c *gin.Context) error {
				return d.InTx(c, "SELECT 1")
			})
		})
	})
	t.Run("InSteps", func(t *testing.T) {
		sqltest.Everywhere(t, func(t *testing.T, p *sqltest.Fixture) {
			test(t, p.Records, idempotency.InSteps(), func(c *gin.Context) error {
				_, err := once.Step(c, "a", func(context.Context) (int, error) { return 1, nil })
				return err
			})
		})
	})
}

func TestASafeMethodStreamsInEveryMode(t *testing.T) {
	inEachMode(t, func(t *testing.T, store once.Store, mode idempotency.Option, use func(*gin.Context) error) {
		gate, router := testkit.NewGate(t), gin.New()
		router.Use(idempotency.New(store, user, mode, idempotency.Optional()))
		router.Any("/events", func(c *gin.Context) {
			assert.Error(t, use(c))
			c.String(http.StatusOK, "first\n")
			c.Writer.Flush()
			gate.Pass()
		})
		site := testkit.Serve(t, router)
		ctx, cancel := context.WithTimeout(t.Context(), redistest.Timeout)
		defer cancel()
		for method, want := range map[string]string{http.MethodGet: "first\n", http.MethodOptions: "first\n", http.MethodHead: ""} {
			request := testkit.Request(method, site.URL+"/events", "").WithContext(ctx)
			request.Close = true // the handler keeps its connection busy
			response, err := site.Client().Do(request)
			require.NoError(t, err, method)
			line, _ := bufio.NewReader(response.Body).ReadString('\n')
			assert.Equal(t, want, line, method)
			require.NoError(t, response.Body.Close())
			gate.Await(t)
		}
	})
}

func TestAnUnguardedWriteKeepsItsMode(t *testing.T) {
	inEachMode(t, func(t *testing.T, store once.Store, mode idempotency.Option, use func(*gin.Context) error) {
		for _, lenient := range []idempotency.Option{idempotency.Optional(), idempotency.WithSkip(func(*gin.Context) bool { return true })} {
			site := chain(t, idempotency.New(store, user, mode, lenient), func(c *gin.Context) {
				assert.NoError(t, use(c))
				c.Status(http.StatusCreated)
			})
			assert.Equal(t, http.StatusCreated, site.Post("/pay", payment).Status)
		}
	})
}
