package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/faults/provider"
	"github.com/ginonce/ginonce/internal/testing/redistest"
)

// fault breaks something, and returns once it has been mended.
type fault struct {
	name   string
	inject func(*rand.Rand)
}

// rig is one deployment of a store, the server processes, and the network between them all.
type rig struct {
	program  *redistest.Program
	network  *redistest.Network
	history  *history
	provider *provider.Provider
	load     *load
	servers  [3]server
}

type server struct {
	host    netip.Addr
	traffic func(redistest.Route) bool // tells its connections to the store
	command []string
	process *redistest.Child
	url     atomic.Pointer[string]
}

// startServers has the first server open Redis's URL, and the others wrap a client. To a database, each has its own relay,
// and on PostgreSQL the first has a pgxpool.
func (r *rig) startServers(command []string, d deployment) {
	outside := http.NewServeMux()
	outside.Handle("/", r.history)
	outside.Handle("/provider", r.provider)
	ledger := httptest.NewServer(outside)
	r.program.Cleanup(ledger.Close)
	for i := range r.servers {
		s := &r.servers[i]
		s.host, s.command = redistest.Local, append(slices.Clip(command), "-ledger", ledger.URL, "-redis", d.url)
		if i > 0 && d.database == nil {
			s.host = r.network.NewHost()
			s.command = append(s.command, "-host", s.host.String())
		}
		s.traffic = redistest.From(s.host)
		if d.database != nil {
			relay := r.network.NewAddress(d.database.Server.Addr).Addr
			s.traffic = func(route redistest.Route) bool { return route.Relay == netip.MustParseAddrPort(relay).Addr() }
			s.command = append(s.command, "-driver", d.database.Driver, "-dsn", d.database.Via(relay).DSN, fmt.Sprint("-pgxpool=", i == 0 && d.database.Driver == "pgx"))
		}
		r.start(s)
	}
}

func (r *rig) start(s *server) {
	s.process = redistest.StartCommand(r.program, exec.Command(s.command[0], s.command[1:]...))
	s.url.Store(new("http://" + s.process.Hear()))
}

func (r *rig) anyServer() *server { return &r.servers[rand.IntN(len(r.servers))] }

func (r *rig) pick(random *rand.Rand) *server { return &r.servers[random.IntN(len(r.servers))] }

// serverFaults are those that any deployment meets.
func (r *rig) serverFaults() []fault {
	disturb := func(name string, trouble redistest.Trouble, least time.Duration) fault {
		return fault{name, func(random *rand.Rand) {
			defer r.network.Disturb(trouble, r.pick(random).traffic)()
			linger(random, least, 2*storeTimeout)
		}}
	}
	return []fault{
		{"kill a server", func(random *rand.Rand) {
			s := r.pick(random)
			s.process.End()
			r.start(s)
		}},
		{"pause a server past its lease", func(random *rand.Rand) {
			s := r.pick(random)
			from := time.Now().UnixNano()
			redistest.Pause(r.program, s.process.Process)
			linger(random, lease, lease+storeTimeout)
			redistest.Resume(r.program, s.process.Process)
			r.history.change(func() {
				r.history.pauses = append(r.history.pauses, span{from, time.Now().Add(storeTimeout).UnixNano()})
			})
		}},
		disturb("drop a server's connections", redistest.Trouble{Reset: true}, 0),
		disturb("drop a server's replies", redistest.Trouble{DropReplies: true}, 0),
		disturb("delay a server's commands past its timeout", redistest.Trouble{RequestDelay: storeTimeout + time.Second}, storeTimeout),
	}
}

// overloading lets one deployment at a time load the machine.
var overloading sync.Mutex

// crowds are the faults that clients cause.
func (r *rig) crowds() []fault {
	patient := func() time.Duration { return r.load.client.Timeout }
	one := func(name string, delay time.Duration, send func(*server) []string) fault {
		return fault{name, func(random *rand.Rand) {
			overloading.Lock()
			defer overloading.Unlock()
			s := r.pick(random)
			mend := r.network.Disturb(redistest.Trouble{ReplyDelay: delay}, s.traffic)
			unserved := send(s)
			mend()
			r.load.serveLater(unserved)
		}}
	}
	return []fault{
		one("overload a server whose replies are slow", crowdDelay, func(s *server) []string { return r.load.swamp(s, crowd, storeTimeout, patient) }),
		one("overload a server with slow work", 0, func(s *server) []string { return r.load.swamp(s, crowd/5, storeTimeout, patient, "X-Take", "500ms") }),
		one("callers hang up during their claims", hangUpDelay, func(s *server) []string {
			return r.load.swamp(s, crowd/5, storeTimeout, func() time.Duration { return 1 + rand.N(3*hangUpDelay) })
		}),
	}
}

// pair has a fault of a server begin during one of the store.
func pair(ofStore, ofServer []fault) fault {
	return fault{"a pair: one fault of the store, and one of a server", func(random *rand.Rand) {
		first, second := ofStore[random.IntN(len(ofStore))], ofServer[random.IntN(len(ofServer))]
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		var both sync.WaitGroup
		both.Go(func() {
			linger(own, 0, storeTimeout)
			second.inject(own)
		})
		first.inject(random)
		both.Wait()
	}}
}

// linger is how long a fault lasts.
func linger(random *rand.Rand, least, most time.Duration) {
	time.Sleep(least + time.Duration(random.Int64N(int64(most-least))))
}
