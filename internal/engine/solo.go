package engine

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"
)

// solo is a node's connection for a caller who is alone and does its own sending.
// Handing the call to a sender would wake another thread, which costs as much as
// the round trip. go-redis does not interrupt a read when a context is cancelled,
// so this client has a single connection, which we can close.
type solo struct {
	client *goredis.Client
	conn   atomic.Pointer[net.Conn]

	mu      sync.Mutex
	current *batch
}

// newSolo returns nil where a second client will not do: a wrapped one has its
// owner's hooks and timeouts, and only the first hears of a Sentinel's failover.
func newSolo(s *Store, model *goredis.Client) *solo {
	if !s.ownsClient || model.Options().Addr == sentinelAddr {
		return nil
	}
	options, one := optionsLike(model), &solo{}
	dial := options.Dialer
	options.PoolSize, options.MinIdleConns, options.PipelinePoolSize = 1, 0, -1
	options.MaxRetries, options.DialerRetries = -1, 1 // a call that fails here goes the ordinary way
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err == nil {
			one.conn.Store(&conn)
		}
		return conn, err
	}
	one.client = goredis.NewClient(options)
	return one
}

// sentinelAddr is what go-redis puts for the address of a failover client.
const sentinelAddr = "FailoverClient"

func optionsLike(model *goredis.Client) *goredis.Options {
	options := *model.Options()
	options.PushNotificationProcessor = nil
	if options.MaxRetries == 0 {
		options.MaxRetries = -1 // as it was given; zero now would ask for the default
	}
	return &options
}

// send carries a batch of one call on the caller's goroutine, until ctx ends.
func (s *solo) send(ctx context.Context, b *batch) {
	b.solo = true
	s.setCurrent(b)
	defer s.setCurrent(nil)
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, func() { s.interrupt(b) })()
	}
	b.send(s.client)
}

func (s *solo) setCurrent(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = b
}

// interrupt does nothing once b is through, when the connection may be the next caller's.
func (s *solo) interrupt(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != b {
		return
	}
	b.interrupted.Store(true)
	b.end()
	if conn := s.conn.Load(); conn != nil {
		_ = (*conn).Close()
	}
}
