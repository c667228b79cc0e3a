package redistest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Local is the host of every client that does not choose one.
var Local = netip.MustParseAddr("127.0.0.1")

// Network gives each server a loopback address of its own, and a relay through which all
// others reach it. So the traffic between any two hosts can be disturbed.
type Network struct {
	site
	life context.Context

	mu       sync.Mutex
	lastHost netip.Addr
	troubles []*trouble
	changed  chan struct{}
	flows    map[*flow]bool
}

// Trouble is what happens to connections.
type Trouble struct {
	Stall       bool // nothing passes until the end, and then all does, as after a partition
	Reset       bool
	DropReplies bool

	RequestDelay, ReplyDelay time.Duration
}

// Route is the two ends of a connection.
type Route struct{ Client, Relay, Server netip.Addr }

type trouble struct {
	Trouble
	hits func(Route) bool
}

// NewNetwork skips the test on a system that has only one loopback address.
func NewNetwork(t T) *Network {
	t.Helper()
	life, end := context.WithCancel(context.Background())
	t.Cleanup(end)
	n := &Network{
		life: life, changed: make(chan struct{}), flows: map[*flow]bool{},
		lastHost: netip.AddrFrom4([4]byte{127, byte(1 + rand.IntN(254)), byte(rand.IntN(256)), 0}),
	}
	n.site = site{t: t, network: n}
	listener, err := net.Listen("tcp", addrOf(n.NewHost(), 0))
	if err != nil {
		t.Skipf("skipped: this needs all of 127.0.0.0/8: %v", err)
	}
	_ = listener.Close()
	return n
}

// NewHost returns an address that nobody has yet.
func (n *Network) NewHost() netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lastHost = n.lastHost.Next()
	return n.lastHost
}

// DialFrom returns the dialer of a client on host.
func DialFrom(host netip.Addr) func(ctx context.Context, network, addr string) (net.Conn, error) {
	return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: host.AsSlice()}}).DialContext
}

// place gives s a host and its relays, and returns the configuration that makes it announce them.
func (n *Network) place(s *Server, port int, binary string, sentinel bool) []string {
	const toBus = 10_000
	s.Host = n.NewHost()
	n.listen(addrOf(s.Host, s.Port), addrOf(s.Host, port))
	lines := []string{"protected-mode no"}
	if version, _ := exec.Command(binary, "--version").Output(); !strings.Contains(string(version), " v=6.") {
		lines = append(lines, fmt.Sprint("bind-source-addr ", s.Host)) // 6.2 goes by bind
	}
	if sentinel {
		return append(lines, fmt.Sprint("sentinel announce-ip ", s.Host), fmt.Sprint("sentinel announce-port ", s.Port))
	}
	n.listen(addrOf(s.Host, s.Port+toBus), addrOf(s.Host, port+toBus))
	return append(lines, fmt.Sprint("replica-announce-ip ", s.Host), fmt.Sprint("replica-announce-port ", s.Port),
		fmt.Sprint("cluster-announce-ip ", s.Host), fmt.Sprint("cluster-announce-port ", s.Port), fmt.Sprint("cluster-announce-bus-port ", s.Port+toBus))
}

// Address is a name that can move, as one in DNS can.
type Address struct {
	Addr   string
	target atomic.Pointer[string]
}

// NewAddress returns an address that leads to the one given.
func (n *Network) NewAddress(target string) *Address { return n.listen(addrOf(n.NewHost(), 0), target) }

// URL is the address for redis.Open.
func (a *Address) URL() string { return "redis://" + a.Addr }

// MoveTo sends new connections to s. The old ones live on.
func (a *Address) MoveTo(s *Server) { a.target.Store(&s.direct) }

// AddressOf returns an address that leads to s.
func (n *Network) AddressOf(s *Server) *Address { return n.NewAddress(s.direct) }

// Disturb troubles the connections that hits chooses, new ones too, until end is called.
func (n *Network) Disturb(t Trouble, hits func(Route) bool) (end func()) {
	added := &trouble{t, hits}
	n.change(func() { n.troubles = append(n.troubles, added) })
	return func() {
		n.change(func() { n.troubles = slices.DeleteFunc(n.troubles, func(t *trouble) bool { return t == added }) })
	}
}

// From chooses the connections that a host has made.
func From(host netip.Addr) func(Route) bool { return func(r Route) bool { return r.Client == host } }

// Across chooses the connections between some hosts and all others.
func Across(side ...netip.Addr) func(Route) bool {
	return func(r Route) bool { return slices.Contains(side, r.Client) != slices.Contains(side, r.Server) }
}

func (n *Network) change(apply func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	apply()
	close(n.changed)
	n.changed = make(chan struct{})
	for f := range n.flows {
		if n.troubleOn(f.Route).Reset {
			f.close()
		}
	}
}

// troubleOn needs n.mu.
func (n *Network) troubleOn(r Route) (sum Trouble) {
	for _, t := range n.troubles {
		if t.hits(r) {
			sum = Trouble{
				Stall: sum.Stall || t.Stall, Reset: sum.Reset || t.Reset, DropReplies: sum.DropReplies || t.DropReplies,
				RequestDelay: sum.RequestDelay + t.RequestDelay, ReplyDelay: sum.ReplyDelay + t.ReplyDelay,
			}
		}
	}
	return sum
}

// outlast waits for as long as a route's trouble is such.
func (n *Network) outlast(r Route, such func(Trouble) bool) Trouble {
	for {
		n.mu.Lock()
		now, changed := n.troubleOn(r), n.changed
		n.mu.Unlock()
		if !such(now) {
			return now
		}
		select {
		case <-changed:
		case <-n.life.Done():
			return Trouble{Reset: true}
		}
	}
}
