package engine

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/internal/wait"
)

// The channels of wake.lua.
const (
	anyWaiterChannel = "ginonce:wake"
	keyChannelPrefix = "ginonce:wake:"
)

// listener holds a node's one subscription, which serves all its waiters. Callers leave their
// changes here, and a goroutine sends them, so that no caller waits for Redis.
type listener struct {
	start sync.Once
	work  chan struct{}
	moved atomic.Bool // the subscription may be on a former primary

	mu      sync.Mutex
	changes map[string]bool // true for a channel to subscribe to, false for one to leave
}

// listen has the store's waiters woken when key is freed, until stop is called. It never blocks
// and may miss a message. A key has one queue of waiters, so it is never listened for twice at once.
func (s *Store) listen(key string) (stop func()) {
	n, err := s.nodeFor(key)
	if err != nil {
		return func() {}
	}
	n.listener.start.Do(func() { go n.subscribe() })
	n.listener.change(keyChannelPrefix+key, true)
	return func() { n.listener.change(keyChannelPrefix+key, false) }
}

func (l *listener) change(channel string, wanted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changes[channel] = wanted
	wait.Signal(l.work)
}

// reconnect moves the subscription, if there is one, to a new primary.
func (l *listener) reconnect() {
	l.moved.Store(true)
	wait.Signal(l.work)
}

// apply brings channels up to date, and returns the difference.
func (l *listener) apply(channels map[string]bool) (join, leave []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for channel, wanted := range l.changes {
		if wanted {
			join, channels[channel] = append(join, channel), true
		} else {
			leave = append(leave, channel)
			delete(channels, channel)
		}
	}
	clear(l.changes)
	return join, leave
}

// subscribe ignores errors: go-redis subscribes again when it reconnects, and waiters poll meanwhile.
func (n *node) subscribe() {
	n.listener.moved.Store(false)
	subscription, channels := n.newSubscription(), map[string]bool{}
	defer func() { _ = subscription.Close() }()
	for {
		select {
		case <-n.life.Done():
			return
		case <-n.listener.work:
		}
		join, leave := n.listener.apply(channels)
		if n.listener.moved.Swap(false) {
			_ = subscription.Close()
			subscription, join = n.newSubscription(), slices.Collect(maps.Keys(channels))
		}
		if len(channels) == 0 {
			leave = append(leave, anyWaiterChannel)
		}
		if leave != nil {
			_ = subscription.Unsubscribe(n.life, leave...)
		}
		if join != nil {
			_ = subscription.Subscribe(n.life, append(join, anyWaiterChannel)...)
		}
	}
}

func (n *node) newSubscription() *goredis.PubSub {
	subscription := n.client.Subscribe(n.life)
	go n.relay(subscription.ChannelWithSubscriptions())
	return subscription
}

func (n *node) relay(messages <-chan any) {
	for message := range messages {
		var channel string
		switch m := message.(type) {
		case *goredis.Message:
			channel = m.Channel
		case *goredis.Subscription: // the key may have been freed before we listened
			channel = m.Channel
		}
		if key, ok := strings.CutPrefix(channel, keyChannelPrefix); ok {
			n.store.waiters.Wake(key)
		}
	}
}
