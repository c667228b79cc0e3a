package provider

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAKeyIsReplayedUntilItIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, ship := New(1), call{"A-1", Ship}
		first := p.perform(ship, "key")
		assert.Empty(t, p.find("key").receipt, "the look-up lags")
		p.Calm()
		time.Sleep(memory - time.Second)
		assert.Equal(t, first, p.receive(ship, "key"))
		time.Sleep(time.Second)
		assert.Equal(t, first, p.find("key"))
		assert.NotEqual(t, first.receipt, p.receive(ship, "key").receipt)
		assert.Equal(t, map[string]int{Ship: 2}, p.Account("A-1").Effects)
	})
}

func TestOnlyATimeoutLeavesTheEffectOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, statuses := New(1), map[string]int{}
		for i := range 1000 {
			order := fmt.Sprint(i)
			p.mu.Lock()
			statuses[order] = p.receive(call{order, Charge}, order).status
			p.mu.Unlock()
		}
		p.Calm()
		charges := map[int]map[int]bool{}
		for order, status := range statuses {
			if charges[status] == nil {
				charges[status] = map[int]bool{}
			}
			charges[status][p.Account(order).Effects[Charge]] = true
		}
		assert.Equal(t, map[int]map[int]bool{
			http.StatusOK: {1: true}, http.StatusPaymentRequired: {0: true}, http.StatusTooManyRequests: {0: true},
			http.StatusGatewayTimeout: {0: true, 1: true},
		}, charges)
	})
}
