package redistest

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// Proxy stands before a server, and spoils chosen commands. Where a fault must hit
// one command and no other, a general fault injector is too blunt.
type Proxy struct {
	Addr string

	target string
	mu     sync.Mutex
	down   bool
	conns  map[net.Conn]bool
	trap   *trap
	sends  map[string]int
}

type trap struct {
	match  string
	spring func(request []byte, client, server net.Conn)
}

// NewProxy starts a proxy to the server at target.
func NewProxy(t T, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("%v", err)
	}
	p := &Proxy{Addr: listener.Addr().String(), target: target, conns: map[net.Conn]bool{}, sends: map[string]int{}}
	t.Cleanup(func() {
		_ = listener.Close()
		p.Down()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(client)
		}
	}()
	return p
}

// URL is the proxy's address for redis.Open.
func (p *Proxy) URL() string { return "redis://" + p.Addr }

// Down breaks every connection, and each new one, until Up.
func (p *Proxy) Down() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = true
	for conn := range p.conns {
		_ = conn.Close()
	}
}

// Up ends Down.
func (p *Proxy) Up() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = false
}

// LoseReply lets the next request that holds match reach the server, calls then, and
// breaks the connection in place of the reply.
func (p *Proxy) LoseReply(match string, then func()) {
	p.setTrap(match, func(request []byte, _, server net.Conn) {
		deliver(request, server)
		if then != nil {
			then()
		}
	})
}

// Detain holds up the next request that holds match, and its connection. caught
// closes when it has one. release delivers it, whether or not its sender still waits.
func (p *Proxy) Detain(match string) (caught <-chan struct{}, release func()) {
	has, released, delivered := make(chan struct{}), make(chan struct{}), make(chan struct{})
	p.setTrap(match, func(request []byte, _, server net.Conn) {
		close(has)
		<-released
		deliver(request, server)
		close(delivered)
	})
	return has, sync.OnceFunc(func() {
		close(released)
		<-delivered
	})
}

// DelayReply runs the next request that holds match at once, and calls meanwhile
// before it passes the reply on.
func (p *Proxy) DelayReply(match string, meanwhile func()) {
	p.setTrap(match, func(request []byte, client, server net.Conn) {
		reply := deliver(request, server)
		meanwhile()
		_, _ = client.Write(reply)
	})
}

// Count starts counting the writes to the server that hold match.
func (p *Proxy) Count(match string) (count func() int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sends[match] = 0
	return func() int {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.sends[match]
	}
}

func (p *Proxy) setTrap(match string, spring func([]byte, net.Conn, net.Conn)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = &trap{match: match, spring: spring}
}

func deliver(request []byte, server net.Conn) (reply []byte) {
	_, _ = server.Write(request)
	reply = make([]byte, 4096)
	n, _ := server.Read(reply)
	return reply[:n]
}

func (p *Proxy) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	if !p.track(client) {
		return
	}
	defer p.untrack(client)
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		if _, err := io.Copy(struct{ io.Writer }{client}, struct{ io.Reader }{server}); !os.IsTimeout(err) {
			_ = client.Close()
		}
	}()
	for buffer := make([]byte, 256<<10); ; {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		if trap := p.inspect(buffer[:n]); trap != nil {
			_ = server.SetReadDeadline(time.Unix(1, 0)) // takes the replies away from the relay
			<-relayed
			_ = server.SetReadDeadline(time.Time{})
			trap.spring(buffer[:n], client, server)
			return
		}
		if _, err := server.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func (p *Proxy) track(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.down {
		p.conns[conn] = true
	}
	return !p.down
}

func (p *Proxy) untrack(conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, conn)
}

func (p *Proxy) inspect(request []byte) *trap {
	p.mu.Lock()
	defer p.mu.Unlock()
	for match := range p.sends {
		if bytes.Contains(request, []byte(match)) {
			p.sends[match]++
		}
	}
	trap := p.trap
	if trap == nil || !bytes.Contains(request, []byte(trap.match)) {
		return nil
	}
	p.trap = nil
	return trap
}
