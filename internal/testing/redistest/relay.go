package redistest

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"time"
)

// flow is one connection through a Network.
type flow struct {
	Route
	client, server net.Conn
}

func (f *flow) close() {
	_ = f.client.Close()
	_ = f.server.Close()
}

func stalled(t Trouble) bool { return t.Stall }

func (n *Network) listen(addr, target string) *Address {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		n.t.Fatalf("%v", err)
	}
	context.AfterFunc(n.life, func() { _ = listener.Close() })
	a := &Address{Addr: listener.Addr().String()}
	a.target.Store(&target)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go n.relay(client, *a.target.Load())
		}
	}()
	return a
}

func (n *Network) relay(client net.Conn, target string) {
	defer func() { _ = client.Close() }()
	f := &flow{client: client, Route: Route{
		Client: netip.MustParseAddrPort(client.RemoteAddr().String()).Addr(),
		Relay:  netip.MustParseAddrPort(client.LocalAddr().String()).Addr(),
		Server: netip.MustParseAddrPort(target).Addr(),
	}}
	if n.outlast(f.Route, stalled).Reset {
		return
	}
	var err error
	if f.server, err = DialFrom(f.Client)(n.life, "tcp", target); err != nil {
		return
	}
	defer f.close()
	defer context.AfterFunc(n.life, f.close)()
	n.track(f, true)
	defer n.track(f, false)
	go n.pump(f, f.server, f.client)
	n.pump(f, f.client, f.server)
}

func (n *Network) track(f *flow, open bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if open {
		n.flows[f] = true
	} else {
		delete(n.flows, f)
	}
}

// piece is what one read of a flow gave. The last has no data.
type piece struct {
	data []byte
	read time.Time
}

// pump carries one direction of a flow. Pieces do not wait for each other's delay, and
// a connection's end is held up like its data.
func (n *Network) pump(f *flow, from, to net.Conn) {
	pieces := make(chan piece, 1024)
	go readPieces(from, pieces)
	for p := range pieces {
		if !n.admit(f, p, from == f.server) {
			break
		}
		if _, err := to.Write(p.data); err != nil {
			break
		}
	}
	f.close()
	for range pieces { //nolint:revive // lets the reader finish
	}
}

func readPieces(from net.Conn, pieces chan<- piece) {
	defer close(pieces)
	for buffer := make([]byte, 32<<10); ; {
		size, err := from.Read(buffer)
		pieces <- piece{bytes.Clone(buffer[:size]), time.Now()}
		if err != nil {
			return
		}
	}
}

// admit waits until a piece may pass, and reports whether the flow goes on.
func (n *Network) admit(f *flow, p piece, isReply bool) bool {
	trouble := n.outlast(f.Route, stalled)
	delay := trouble.RequestDelay
	if isReply {
		delay = trouble.ReplyDelay
	}
	if isReply && trouble.DropReplies {
		n.outlast(f.Route, func(t Trouble) bool { return t.DropReplies })
		return false
	}
	if left := time.Until(p.read.Add(delay)); left > 0 {
		select {
		case <-time.After(left):
		case <-n.life.Done():
			return false
		}
	}
	return !trouble.Reset
}
