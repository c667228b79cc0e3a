package guard

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/report"
)

func TestAHandlersContextEndsSomeTimeAfterItsClientHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, leave := context.WithCancel(t.Context())
		r := &Request{Context: client, Shared: new(Shared), guard: &Guard{Reporter: report.New(), Detach: true}}
		handler, end := r.HandlerContext()
		defer end(nil)
		time.Sleep(time.Hour) // of the fake clock
		leave()
		left := time.Now()
		<-handler.Done()
		assert.Equal(t, afterClientLeft, time.Since(left))
	})
}
