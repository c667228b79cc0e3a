package guard

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/alarm"
)

func TestAHandlersContextEndsSomeTimeAfterItsClientHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, leave := context.WithCancel(t.Context())
		handler, end := (&Request{Shared: new(Shared), guard: &Guard{slowHandlers: new(alarm.Clock)}}).Detach(client)
		defer end(nil)
		time.Sleep(time.Hour) // of the fake clock
		leave()
		left := time.Now()
		<-handler.Done()
		assert.Equal(t, afterClientLeft, time.Since(left))
	})
}
