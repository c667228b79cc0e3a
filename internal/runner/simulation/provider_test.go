package simulation_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ginonce/ginonce/component/once"
)

// The provider's times, and the application's. A look-up shows an effect well before its key is forgotten.
const (
	keyMemory     = 100 * time.Second
	latestLanding = 15 * time.Second
	lookUpLag     = 30 * time.Second
	clientTimeout = 30 * time.Second
	rerunWindow   = keyMemory - 2*latestLanding
)

var errRefused, errBusy, errHungUp = errors.New("refused"), errors.New("busy"), errors.New("hung up")

// provider misbehaves as a real one does. It loses a call before or after its effect, lands one late, turns one away,
// declines, replays its first answer, lags in its look-up and forgets its keys.
type provider struct {
	schedule *schedule
	answers  map[string]answer // the latest for each provider key
	called   map[string]bool
	late     []lateCall
}

type answer struct {
	declined bool
	at       time.Time
}

type call struct {
	key      string
	heedsKey bool
	declines int // one call in so many; zero for none
	effect   func()
}

type lateCall struct {
	call
	lands time.Time
}

// send returns what a careful application makes of the provider's answer. wait is the time on the way there and back.
func (p *provider) send(ctx context.Context, c call, wait func(where string) (alive bool)) error {
	s, began, rerun := p.schedule, time.Now(), p.called[c.key]
	p.called[c.key] = true
	switch {
	case !wait("before"), c.heedsKey && (ctx.Err() != nil || time.Since(began) > clientTimeout), s.chance(20):
		return errHungUp
	case s.chance(12), rerun && c.heedsKey && s.chance(2):
		if s.chance(2) {
			return once.RetryAfter(s.upTo(time.Minute), errBusy)
		}
		return once.Retryable(errBusy)
	case s.chance(19):
		p.late = append(p.late, lateCall{c, time.Now().Add(time.Duration(s.random.Int64N(int64(latestLanding))))})
		return errHungUp
	}
	declined := p.land(c, time.Now())
	switch {
	case !wait("after"), s.chance(15), c.heedsKey && s.chance(3):
		return errHungUp
	case declined:
		return once.Reject(fmt.Errorf("%w by the provider", errRefused))
	}
	return nil
}

func (p *provider) land(c call, at time.Time) (declined bool) {
	first, known := p.answers[c.key]
	if known && c.heedsKey && at.Sub(first.at) < keyMemory {
		return first.declined
	}
	declined = c.declines > 0 && p.schedule.chance(c.declines)
	if p.answers[c.key] = (answer{declined, at}); !declined {
		c.effect()
	}
	return declined
}

// landLateCalls follows each move of the clock.
func (p *provider) landLateCalls() {
	p.late = slices.DeleteFunc(p.late, func(c lateCall) bool {
		due := time.Until(c.lands) <= 0
		if due {
			p.land(c.call, c.lands)
		}
		return due
	})
}

func (p *provider) isOnItsWay(key string) bool {
	return slices.ContainsFunc(p.late, func(c lateCall) bool { return c.key == key })
}

func (p *provider) hasActed(key string) bool {
	a, known := p.answers[key]
	return known && !a.declined
}

// withLookUp returns step and its look-up. The step does not act on a look-up that has become stale.
func withLookUp[T any](p *provider, step func(context.Context) (T, error), result func(key string) T, wait func(string) bool) (
	func(context.Context) (T, error), func(context.Context) (T, bool, error),
) {
	var asked time.Time
	fresh := func(ctx context.Context) (T, error) {
		if asked.IsZero() {
			return step(ctx)
		}
		ctx, cancel := context.WithDeadline(ctx, asked.Add(clientTimeout))
		defer cancel()
		return step(ctx)
	}
	return fresh, func(ctx context.Context) (_ T, found bool, err error) {
		key := once.ProviderKey(ctx)
		a, found := p.answers[key]
		asked, found = time.Now(), found && (time.Since(a.at) > lookUpLag || !p.schedule.chance(2))
		switch {
		case !wait("after the look-up"), p.schedule.chance(8):
			err = errHungUp
		case found && a.declined:
			err = once.Reject(errRefused)
		}
		return result(key), found, err
	}
}
