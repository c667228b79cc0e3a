package engine

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// connection is one socket to a server. go-redis's pool would replace a broken one unnoticed, and the
// new one may lead to a server that has restarted, or to another. This one stays broken instead.
type connection struct {
	*goredis.Conn
	replID string    // of the server at its far end; empty until the server has told it
	usedAt time.Time // when it last carried a batch

	// These are nil if the connection is borrowed from a wrapped client.
	socket net.Conn
	client *goredis.Client // it can use no other socket
	unbind func() bool
}

// uncheckedFor is how long after an answer a connection is not checked for having been cut, which costs system calls.
const uncheckedFor = 500 * time.Microsecond

// dialConnection connects as options say. The connection is closed at the latest when life ends.
func dialConnection(ctx, life context.Context, options *goredis.Options) (*connection, error) {
	netConn, err := options.Dialer(ctx, options.Network, options.Addr)
	if err != nil {
		return nil, err
	}
	var handedOver atomic.Bool
	single := *options
	single.Dialer = func(context.Context, string, string) (net.Conn, error) {
		if handedOver.Swap(true) {
			return closedSocket(), nil // go-redis would print an error of the dialer's
		}
		return netConn, nil
	}
	single.PoolSize, single.MinIdleConns, single.PipelinePoolSize = 1, 0, -1
	single.MaxRetries, single.ContextTimeoutEnabled = -1, true

	conn := &connection{socket: netConn, client: goredis.NewClient(&single)}
	conn.Conn, conn.unbind = conn.client.Conn(), context.AfterFunc(life, conn.abort)
	return conn, nil
}

// abort ends a read at once. A borrowed connection cannot.
func (conn *connection) abort() { _ = conn.socket.Close() }

func (conn *connection) close() {
	if conn.socket == nil {
		_ = conn.Close()
		return
	}
	conn.unbind()
	conn.abort()
	_ = conn.client.Close()
}

// check has go-redis see, before the next write, whether the server has closed the connection.
func (conn *connection) check() {
	_ = conn.Close()
	conn.Conn = conn.client.Conn()
}

func closedSocket() net.Conn {
	socket, farEnd := net.Pipe()
	_ = farEnd.Close()
	return socket
}

// optionsLike returns the options for further connections to model's server.
func optionsLike(model *goredis.Client) *goredis.Options {
	options := *model.Options()
	options.PushNotificationProcessor = nil
	options.Protocol, options.DisableIdentity = resp2, true
	options.ClientSideCache, options.ClientSideCacheConfig = nil, nil
	options.ReadTimeout, options.WriteTimeout = asGiven(options.ReadTimeout), asGiven(options.WriteTimeout)
	return &options
}

// asGiven undoes go-redis's reading of a timeout, in which -1 became 0 and -2 became -1.
func asGiven(timeout time.Duration) time.Duration {
	if timeout <= 0 {
		return timeout - 1
	}
	return timeout
}

// connectionPool keeps the connections to one address between their uses.
type connectionPool struct {
	life    context.Context
	options *goredis.Options
	// wrapped is the application's client. Connections are borrowed from it for one use each, so that its hooks run.
	wrapped *goredis.Client

	mu   sync.Mutex
	idle []*connection
}

func (p *connectionPool) take(ctx context.Context) (*connection, error) {
	if p.wrapped != nil {
		return &connection{Conn: p.wrapped.Conn()}, nil
	}
	return p.takeOwn(ctx)
}

// takeOwn never borrows, so it never waits in a wrapped client's pool.
func (p *connectionPool) takeOwn(ctx context.Context) (*connection, error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		conn := p.idle[last]
		p.idle = p.idle[:last]
		p.mu.Unlock()
		if time.Since(conn.usedAt) > uncheckedFor {
			conn.check()
		}
		return conn, nil
	}
	p.mu.Unlock()
	return p.dial(ctx)
}

// dial makes a new connection, even beside a wrapped client.
func (p *connectionPool) dial(ctx context.Context) (*connection, error) {
	return dialConnection(ctx, p.life, p.options)
}

func (p *connectionPool) put(conn *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if conn.socket == nil || p.life.Err() != nil {
		conn.close()
		return
	}
	p.idle = append(p.idle, conn)
}

// discard closes a connection that failed. One of the pool's own takes the idle ones with it, which likely would fail too.
func (p *connectionPool) discard(conn *connection, cause error) {
	if conn.socket != nil {
		p.clear()
	} else if errors.Is(cause, errOtherServer) {
		// A command that cannot be encoded makes go-redis drop the connection, where Close would pool it.
		_ = conn.Process(p.life, goredis.NewCmd(p.life, "ping", struct{}{}))
	}
	conn.close()
}

func (p *connectionPool) clear() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, conn := range idle {
		conn.close()
	}
}

// ask runs a question that changes nothing. It asks twice if need be, as an idle connection may have been cut.
func (p *connectionPool) ask(ctx context.Context, question func(*connection) error) (err error) {
	for range 2 {
		var conn *connection
		if conn, err = p.take(ctx); err != nil {
			return err
		}
		if err = question(conn); err == nil {
			p.put(conn)
			return nil
		}
		p.discard(conn, err)
		if isFromRedis(err) || ctx.Err() != nil {
			break
		}
	}
	return err
}
