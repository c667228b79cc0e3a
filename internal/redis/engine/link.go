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

// link is one connection. A pool would replace a broken one unnoticed, and the new one
// may lead to a server that has restarted, or to another. A link stays broken instead.
type link struct {
	*goredis.Conn
	history string    // of the server at its far end; empty until that is known
	usedAt  time.Time // when it last carried a batch
	socket  *socket   // nil if the connection is borrowed from a wrapped client
}

// socket is a link's own connection, and the client that never has another.
type socket struct {
	net.Conn
	client *goredis.Client
	unbind func() bool
}

// uncheckedFor is how long after an answer a link is not checked for having been cut, which costs system calls.
const uncheckedFor = 500 * time.Microsecond

// dialLink connects as options say. The link is closed at the latest when life ends.
func dialLink(ctx, life context.Context, options *goredis.Options) (*link, error) {
	conn, err := options.Dialer(ctx, options.Network, options.Addr)
	if err != nil {
		return nil, err
	}
	var handedOver atomic.Bool
	single := *options
	single.Dialer = func(context.Context, string, string) (net.Conn, error) {
		if handedOver.Swap(true) {
			return closedSocket(), nil // go-redis would print an error of the dialer's
		}
		return conn, nil
	}
	single.PoolSize, single.MinIdleConns, single.PipelinePoolSize = 1, 0, -1
	single.MaxRetries, single.ContextTimeoutEnabled = -1, true

	l := &link{socket: &socket{Conn: conn, client: goredis.NewClient(&single)}}
	l.Conn, l.socket.unbind = l.socket.client.Conn(), context.AfterFunc(life, l.abort)
	return l, nil
}

// abort ends a read at once. A borrowed link cannot.
func (l *link) abort() { _ = l.socket.Close() }

func (l *link) close() {
	if l.socket == nil {
		_ = l.Close()
		return
	}
	l.socket.unbind()
	l.abort()
	_ = l.socket.client.Close()
}

// check has go-redis see, before the next write, whether the server has closed the link.
func (l *link) check() {
	_ = l.Close()
	l.Conn = l.socket.client.Conn()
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

// linkPool keeps the links to one address between their uses.
type linkPool struct {
	life    context.Context
	options *goredis.Options
	// wrapped is the application's client. Links are borrowed from it for one use each, so that its hooks run.
	wrapped *goredis.Client

	mu   sync.Mutex
	idle []*link
}

func (p *linkPool) take(ctx context.Context) (*link, error) {
	if p.wrapped != nil {
		return &link{Conn: p.wrapped.Conn()}, nil
	}
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		l := p.idle[last]
		p.idle = p.idle[:last]
		p.mu.Unlock()
		if Now().Sub(l.usedAt) > uncheckedFor {
			l.check()
		}
		return l, nil
	}
	p.mu.Unlock()
	return p.dial(ctx)
}

// dial makes a new link, even beside a wrapped client.
func (p *linkPool) dial(ctx context.Context) (*link, error) { return dialLink(ctx, p.life, p.options) }

func (p *linkPool) put(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.wrapped != nil || p.life.Err() != nil {
		l.close()
		return
	}
	p.idle = append(p.idle, l)
}

// discard closes a link that failed, and the idle ones, which likely would too.
func (p *linkPool) discard(l *link, cause error) {
	if p.wrapped != nil && errors.Is(cause, errOtherServer) {
		// A command that cannot be encoded makes go-redis drop the connection, where Close would pool it.
		_ = l.Process(p.life, goredis.NewCmd(p.life, "ping", struct{}{}))
	}
	l.close()
	p.clear()
}

func (p *linkPool) clear() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, l := range idle {
		l.close()
	}
}

// ask runs a question that changes nothing. It asks twice if need be, as an idle link may have been cut.
func (p *linkPool) ask(ctx context.Context, question func(*link) error) (err error) {
	for range 2 {
		var l *link
		if l, err = p.take(ctx); err != nil {
			return err
		}
		if err = question(l); err == nil {
			p.put(l)
			return nil
		}
		p.discard(l, err)
		if isFromRedis(err) || ctx.Err() != nil {
			break
		}
	}
	return err
}
