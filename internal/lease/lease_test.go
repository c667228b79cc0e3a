package lease_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
)

const length = 10 * time.Second

// holder has a lease, and answers its renewals as a store would.
type holder struct {
	lease.Lease
	mu       sync.Mutex
	replies  []error // one for each key; without any, the store is silent
	renewals []time.Duration
	losses   []error
}

// hold runs a test, on a fake clock, with a lease whose renewals succeed.
func hold(t *testing.T, terms lease.Terms, test func(t *testing.T, h *holder)) {
	synctest.Test(t, func(t *testing.T) {
		terms.Length, terms.Keys = length, max(terms.Keys, 1)
		h := &holder{replies: make([]error, terms.Keys)}
		h.Start(new(alarm.Clock), terms, time.Now(), h)
		defer func() { _ = h.Stop() }()
		test(t, h)
	})
}

func (h *holder) Renew(length time.Duration, done func(error)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.renewals = append(h.renewals, length)
	for _, err := range h.replies {
		go done(err)
	}
}

func (h *holder) LeaseLost(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.losses = append(h.losses, cause)
}

func (h *holder) reply(replies ...error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.replies = replies
}

// after lets d pass, and returns all that the holder has been asked and told.
func (h *holder) after(d time.Duration) (renewals []time.Duration, losses []error) {
	time.Sleep(d)
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.renewals, h.losses
}

func TestALeaseIsRenewedUntilItIsStopped(t *testing.T) {
	hold(t, lease.Terms{}, func(t *testing.T, h *holder) {
		h.after(3 * length)
		require.NoError(t, h.Stop())
		renewals, losses := h.after(3 * length)
		assert.Len(t, renewals, 12)
		assert.Empty(t, losses)
	})
}

func TestAHolderKnowsOfALapseBeforeASilentStoreCouldDropTheClaim(t *testing.T) {
	hold(t, lease.Terms{}, func(t *testing.T, h *holder) {
		h.reply()
		ctx, cancel := context.WithCancelCause(t.Context())
		h.Bind(ctx, cancel)
		h.after(length * 9 / 10)
		require.NoError(t, ctx.Err())
		_, losses := h.after(length/10 - time.Millisecond)
		assert.Equal(t, []error{lease.ErrLapsed}, losses)
		assert.ErrorIs(t, context.Cause(ctx), lease.ErrLapsed)
	})
}

func TestAShortOutageIsOutlasted(t *testing.T) {
	hold(t, lease.Terms{}, func(t *testing.T, h *holder) {
		h.reply(outage.ErrUnavailable)
		h.after(length * 8 / 10)
		h.reply(nil)
		_, losses := h.after(length)
		assert.Empty(t, losses)
	})
}

func TestEveryKeyMustBeRenewed(t *testing.T) {
	for reply, loss := range map[error]error{outage.ErrUnavailable: lease.ErrLapsed, lease.ErrTaken: lease.ErrTaken} {
		hold(t, lease.Terms{Keys: 3}, func(t *testing.T, h *holder) {
			h.reply(nil, reply, nil)
			_, losses := h.after(2 * length)
			assert.Equal(t, []error{loss}, losses)
		})
	}
}

func TestNoRenewalReachesPastTheMaximumHold(t *testing.T) {
	hold(t, lease.Terms{MaxHold: 2 * length}, func(t *testing.T, h *holder) {
		renewals, losses := h.after(2 * length)
		for i, asked := range renewals {
			assert.LessOrEqual(t, time.Duration(i+1)*length/4+asked, 2*length)
		}
		require.Len(t, losses, 1)
		assert.ErrorContains(t, losses[0], "maximum hold")
	})
}

func TestOnlyARegainableLeaseComesBackFromALapse(t *testing.T) {
	for regainable, want := range map[bool]error{true: nil, false: lease.ErrLapsed} {
		hold(t, lease.Terms{Regainable: regainable}, func(t *testing.T, h *holder) {
			h.reply(outage.ErrUnavailable)
			h.after(length)
			require.ErrorIs(t, h.Regain(t.Context()), lease.ErrLapsed)
			h.reply(nil)
			assert.Equal(t, want, h.Regain(t.Context()))
		})
	}
}
