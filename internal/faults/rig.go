package main

import (
	"math/rand/v2"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/redistest"
)

// fault breaks something, and returns once it has been mended.
type fault struct {
	name   string
	inject func(*rand.Rand)
}

// rig is one deployment of Redis, the server processes, and the network between them all.
type rig struct {
	program *redistest.Program
	network *redistest.Network
	history *history
	load    *load
	servers [3]server
}

type server struct {
	host    netip.Addr
	command []string
	process *redistest.Child
	url     atomic.Pointer[string]
}

// startServers has the first server open Redis's URL, and the others wrap a client.
func (r *rig) startServers(command []string, redisURL string) {
	ledger := httptest.NewServer(r.history)
	r.program.Cleanup(ledger.Close)
	for i := range r.servers {
		s := &r.servers[i]
		s.host, s.command = redistest.Local, append(command[:len(command):len(command)], "-ledger", ledger.URL, "-redis", redisURL)
		if i > 0 {
			s.host = r.network.NewHost()
			s.command = append(s.command, "-host", s.host.String())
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

// serverFaults are those that any deployment of Redis meets.
func (r *rig) serverFaults() []fault {
	disturb := func(name string, trouble redistest.Trouble, least time.Duration) fault {
		return fault{name, func(random *rand.Rand) {
			defer r.network.Disturb(trouble, redistest.From(r.pick(random).host))()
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
			redistest.Pause(r.program, s.process.Process)
			linger(random, lease, lease+storeTimeout)
			redistest.Resume(r.program, s.process.Process)
		}},
		disturb("drop a server's connections", redistest.Trouble{Reset: true}, 0),
		disturb("drop a server's replies", redistest.Trouble{DropReplies: true}, 0),
		disturb("delay a server's commands past its timeout", redistest.Trouble{RequestDelay: storeTimeout + time.Second}, storeTimeout),
	}
}

// overloading lets one deployment at a time load the machine.
var overloading sync.Mutex

func (r *rig) overload() fault {
	return fault{"overload a server whose replies are slow", func(random *rand.Rand) {
		overloading.Lock()
		defer overloading.Unlock()
		s := r.pick(random)
		defer r.network.Disturb(redistest.Trouble{ReplyDelay: crowdDelay}, redistest.From(s.host))()
		r.load.swamp(s, storeTimeout)
	}}
}

// pair has a fault of a server begin during one of Redis.
func pair(ofRedis, ofServer []fault) fault {
	return fault{"a pair: one fault of Redis, and one of a server", func(random *rand.Rand) {
		first, second := ofRedis[random.IntN(len(ofRedis))], ofServer[random.IntN(len(ofServer))]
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
