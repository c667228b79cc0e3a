package engine

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"
)

// link is one connection. A pool would replace a broken one unnoticed, and the new one
// may lead to a server that has restarted, or to another. A link stays broken instead.
type link struct {
	connection
	history string // of the server at its far end; empty until that is known
	// abort ends a read at once. It is nil if the connection is borrowed from a wrapped client.
	abort func()
}

// connection is what a go-redis Client and Conn have in common.
type connection interface {
	goredis.Cmdable
	Process(context.Context, goredis.Cmder) error
	Close() error
}

// dialLink connects as options say. The link is closed at the latest when life ends.
func dialLink(ctx, life context.Context, options *goredis.Options) (*link, error) {
	socket, err := options.Dialer(ctx, options.Network, options.Addr)
	if err != nil {
		return nil, err
	}
	abort := func() { _ = socket.Close() }
	own := &ownConnection{abort: abort, unbind: context.AfterFunc(life, abort)}

	var handedOver atomic.Bool
	single := *options
	single.Dialer = func(context.Context, string, string) (net.Conn, error) {
		if handedOver.Swap(true) {
			return closedSocket(), nil // go-redis would print an error of the dialer's
		}
		return socket, nil
	}
	single.PoolSize, single.MinIdleConns, single.PipelinePoolSize = 1, 0, -1
	single.MaxRetries, single.ContextTimeoutEnabled = -1, true
	own.Client = goredis.NewClient(&single)
	return &link{connection: own, abort: abort}, nil
}

// ownConnection is a client that never has more than its first socket.
type ownConnection struct {
	*goredis.Client
	abort  func()
	unbind func() bool
}

func (c *ownConnection) Close() error {
	c.unbind()
	c.abort()
	return c.Client.Close()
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
func asGiven[T ~int64](timeout T) T {
	if timeout <= 0 {
		return timeout - 1
	}
	return timeout
}

// linkPool keeps the links to one address between their uses.
type linkPool struct {
	life    context.Context
	options *goredis.Options
	// lender is a wrapped client. Links are borrowed from it for one use each, so that its hooks run.
	lender *goredis.Client

	mu   sync.Mutex
	idle []*link
}

func (p *linkPool) take(ctx context.Context) (*link, error) {
	if p.lender != nil {
		return &link{connection: p.lender.Conn()}, nil
	}
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		l := p.idle[last]
		p.idle = p.idle[:last]
		p.mu.Unlock()
		return l, nil
	}
	p.mu.Unlock()
	return p.dial(ctx)
}

// dial makes a new link, even beside a lender.
func (p *linkPool) dial(ctx context.Context) (*link, error) { return dialLink(ctx, p.life, p.options) }

func (p *linkPool) put(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lender != nil || p.life.Err() != nil {
		_ = l.Close()
		return
	}
	p.idle = append(p.idle, l)
}

// discard closes a link that broke or leads to the wrong server, and the idle ones, which likely do too.
func (p *linkPool) discard(l *link) {
	if p.lender != nil {
		// A command that cannot be encoded makes go-redis drop the connection, where Close would pool it.
		_ = l.Process(p.life, goredis.NewCmd(p.life, "ping", struct{}{}))
	}
	_ = l.Close()
	p.clear()
}

func (p *linkPool) clear() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, l := range idle {
		_ = l.Close()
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
		p.discard(l)
		if isFromRedis(err) || ctx.Err() != nil {
			break
		}
	}
	return err
}
