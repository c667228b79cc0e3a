package idempotency

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheContextEndsFiveMinutesAfterTheClientLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		request, leave := context.WithCancel(t.Context())
		handler, cancel := context.WithCancelCause(t.Context())
		defer cancelLater(request, handler, cancel)()
		began := time.Now()
		time.AfterFunc(time.Hour, leave)
		<-handler.Done()
		assert.Equal(t, time.Hour+5*time.Minute, time.Since(began))
	})
}
