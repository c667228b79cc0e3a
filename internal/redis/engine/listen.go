package engine

import (
	"strings"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/internal/wait"
)

// The channels of wake.lua.
const (
	anyWaiterChannel = "ginonce:wake"
	keyChannelPrefix = "ginonce:wake:"
)

// listener holds a node's one subscription, which serves all its waiters.
type listener struct {
	mu      sync.Mutex
	wanted  map[string]int  // how many listen on each channel
	changed map[string]bool // the channels to subscribe to or to leave
	moved   bool            // the subscription may be on a former primary
	work    chan struct{}
}

// listen has the store's waiters woken when key is freed, until stop is called.
// It never blocks and may miss a message.
func (s *Store) listen(key string) (stop func()) {
	n, err := s.nodeFor(key)
	if err != nil {
		return func() {}
	}
	n.want(keyChannelPrefix+key, +1)
	return func() { n.want(keyChannelPrefix+key, -1) }
}

func (n *node) want(keyChannel string, delta int) {
	l := &n.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.work == nil {
		l.wanted, l.changed, l.work = map[string]int{}, map[string]bool{}, make(chan struct{}, 1)
		go n.subscribe()
	}
	l.changed[keyChannel] = true
	for _, channel := range []string{anyWaiterChannel, keyChannel} {
		l.wanted[channel] += delta
		if l.wanted[channel] == 0 {
			delete(l.wanted, channel)
			l.changed[channel] = true
		}
	}
	wait.Signal(l.work)
}

// reconnect moves the subscription, if there is one, to a new primary.
func (l *listener) reconnect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.work == nil {
		return
	}
	l.moved = true
	for channel := range l.wanted {
		l.changed[channel] = true
	}
	wait.Signal(l.work)
}

func (l *listener) takeChanges() (join, leave []string, moved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	moved, l.moved = l.moved, false
	for channel := range l.changed {
		if l.wanted[channel] > 0 {
			join = append(join, channel)
		} else {
			leave = append(leave, channel)
		}
	}
	clear(l.changed)
	return join, leave, moved
}

// subscribe ignores errors: go-redis subscribes again when it reconnects, and waiters poll meanwhile.
func (n *node) subscribe() {
	subscription := n.newSubscription()
	defer func() { _ = subscription.Close() }()
	for {
		select {
		case <-n.life.Done():
			return
		case <-n.listener.work:
		}
		join, leave, moved := n.listener.takeChanges()
		if moved {
			_ = subscription.Close()
			subscription = n.newSubscription()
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
