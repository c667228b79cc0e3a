package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/ginonce/ginonce/internal/redistest"
)

// fault breaks something, and returns once it has been mended.
type fault struct {
	name   string
	inject func(*rand.Rand)
}

// rig is the server processes, and the proxies through which each reaches Redis.
type rig struct {
	program *redistest.Program
	redis   deployment
	servers [3]server
}

type server struct {
	settings string
	proxies  []*toxiproxy.Proxy
	process  *redistest.Child
	url      atomic.Pointer[string]
}

func newRig(program *redistest.Program, d deployment, h *history, plain bool) *rig {
	ledger := httptest.NewServer(h)
	program.Cleanup(ledger.Close)
	r, toxi := &rig{program: program, redis: d}, toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	for i := range r.servers {
		s, settings := &r.servers[i], d.settings
		settings.Ledger, settings.Plain, settings.Proxies = ledger.URL, plain, map[string]string{}
		for _, redis := range d.servers {
			proxy := toxiproxy.NewProxy(toxi, redis.Addr, fmt.Sprint("127.0.0.1:", redistest.FreePort()), redis.Addr)
			program.Check(proxy.Start())
			program.Cleanup(proxy.Stop)
			s.proxies, settings.Proxies[redis.Addr] = append(s.proxies, proxy), proxy.Listen
		}
		encoded, err := json.Marshal(settings)
		program.Check(err)
		s.settings = string(encoded)
		r.start(s)
	}
	return r
}

func (r *rig) start(s *server) {
	s.process = redistest.StartChild(r.program, serverVariable+"="+s.settings)
	s.url.Store(new("http://" + s.process.Hear()))
}

func (r *rig) anyServer() string { return *r.servers[rand.IntN(len(r.servers))].url.Load() }

// faults are those that any deployment of Redis meets.
func (r *rig) faults() []fault {
	onServer := func(name string, inject func(*rand.Rand, *server)) fault {
		return fault{name, func(random *rand.Rand) { inject(random, &r.servers[random.IntN(len(r.servers))]) }}
	}
	return []fault{
		onServer("kill a server", func(_ *rand.Rand, s *server) {
			s.process.End()
			r.start(s)
		}),
		onServer("pause a server past its lease", func(random *rand.Rand, s *server) {
			redistest.Pause(r.program, s.process.Process)
			linger(random, lease, 4*lease)
			redistest.Resume(r.program, s.process.Process)
		}),
		onServer("drop a server's connections", func(random *rand.Rand, s *server) {
			r.cut(s, func() { linger(random, 0, 2*lease) })
		}),
		onServer("drop a server's replies", func(random *rand.Rand, s *server) {
			r.poison(s, `{"type":"timeout","stream":"downstream","attributes":{"timeout":0}}`, func() { linger(random, 0, 2*lease) })
		}),
		onServer("delay a server's commands past its timeout", func(random *rand.Rand, s *server) {
			r.poison(s, `{"type":"latency","stream":"upstream","attributes":{"latency":1300,"jitter":600}}`, func() { linger(random, storeTimeout, 2*lease) })
		}),
		{"flush the scripts", func(*rand.Rand) {
			for _, redis := range r.redis.servers {
				redis.Do("script", "flush")
			}
		}},
	}
}

func (r *rig) cut(s *server, meanwhile func()) {
	for _, proxy := range s.proxies {
		proxy.Stop()
	}
	meanwhile()
	for _, proxy := range s.proxies {
		r.program.Check(proxy.Start())
	}
}

func (r *rig) poison(s *server, toxic string, meanwhile func()) {
	for _, proxy := range s.proxies {
		_, err := proxy.Toxics.AddToxicJson(strings.NewReader(toxic))
		r.program.Check(err)
	}
	meanwhile()
	for _, proxy := range s.proxies {
		proxy.Toxics.ResetToxics(context.Background())
	}
}

// linger is how long a fault lasts.
func linger(random *rand.Rand, least, most time.Duration) {
	time.Sleep(least + time.Duration(random.Int64N(int64(most-least))))
}
