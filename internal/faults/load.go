package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/testing/redistest"
)

const (
	clients    = 16
	lockKeys   = 8
	committers = 48
	// longWork outlasts a lease, so that it must be renewed.
	longWork = lease + time.Second
	// maxTries lets a client move on during an outage. It comes back to its key after a lease.
	maxTries   = 10
	retryPause = 50 * time.Millisecond
	// crowd is twice as many clients as a store can serve when replies take crowdDelay.
	crowd      = 2500
	crowdDelay = 500 * time.Millisecond
	// hangUpDelay keeps a claim under way long enough for its caller to leave.
	hangUpDelay = 150 * time.Millisecond
)

// load is clients that double-click and retry.
type load struct {
	rig     *rig
	history *history
	client  *http.Client
	routes  []string

	requests, served atomic.Int64
	crowdKeys        atomic.Int64
	stopping         atomic.Bool
	running          sync.WaitGroup
}

func startLoad(r *rig, routes, batchRoutes []string, seed uint64) *load {
	l := &load{rig: r, history: r.history, routes: routes, client: &http.Client{Timeout: 4 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 4 * clients}}}
	for i := range lockKeys {
		l.history.begin("/locked", fmt.Sprint("lock-", i))
	}
	for client := range clients {
		l.running.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(1+client)))
			for n := 0; !l.stopping.Load(); n++ {
				l.visit(random, fmt.Sprint(client, "-", n))
				time.Sleep(50 * time.Millisecond) // leaves Redis's failure detectors some of the machine
			}
		})
	}
	for client := 0; client < orderClients && slices.Contains(routes, "/steps"); client++ {
		l.running.Go(func() { l.placeOrders(rand.New(rand.NewPCG(seed, uint64(1+clients+client))), client) })
	}
	if slices.Contains(routes, "/steps") {
		for i, route := range []string{latestRoute, uniqueRoute} {
			l.running.Go(func() { l.editProducts(rand.New(rand.NewPCG(^seed, uint64(i))), route, slices.Contains(routes, "/tx")) })
		}
	}
	for i, route := range batchRoutes {
		for client := range batchClients {
			l.running.Go(func() {
				l.sendBatches(rand.New(rand.NewPCG(seed, uint64(1+clients+orderClients+i*batchClients+client))), route)
			})
		}
	}
	return l
}

func (l *load) visit(random *rand.Rand, key string) {
	route := l.routes[random.IntN(len(l.routes))]
	take := time.Duration(random.IntN(20)) * time.Millisecond
	if random.IntN(600) == 0 {
		take = longWork
	}
	header := []string{"X-Take", take.String(), "X-Fail", map[int]string{0: "panic", 1: "502", 2: "early"}[random.IntN(150)]}
	if route == "/locked" {
		l.send(route, fmt.Sprint("lock-", random.IntN(lockKeys)), header...)
		return
	}
	l.history.begin(route, key)
	var copies sync.WaitGroup
	for range 1 + random.IntN(2) {
		copies.Go(func() {
			if status := l.send(route, key, header...); undecided(route, status) {
				l.retry(route, key)
			}
		})
	}
	copies.Wait()
}

func (l *load) retry(route, key string) {
	for range maxTries {
		if time.Sleep(retryPause); !undecided(route, l.send(route, key)) {
			return
		}
	}
	l.running.Go(func() {
		time.Sleep(lease)
		l.send(route, key)
	})
}

// swamp sends a crowd at one server for d, on each route that has records. A client
// hangs up when its patience ends, and otherwise waits as a refusal asks. It returns the keys on /once that had no success.
func (l *load) swamp(s *server, size int, d time.Duration, patience func() time.Duration, header ...string) (unserved []string) {
	var running sync.WaitGroup
	keys := make([][]string, size)
	transport := &http.Transport{MaxIdleConnsPerHost: size}
	defer transport.CloseIdleConnections()
	routes := slices.DeleteFunc(slices.Clone(l.routes), func(route string) bool { return route == "/locked" })
	for i := range size {
		running.Go(func() {
			time.Sleep(rand.N(time.Second))
			for end, route := time.Now().Add(d), routes[i%len(routes)]; time.Now().Before(end); {
				key := fmt.Sprint("crowd-", l.crowdKeys.Add(1))
				l.history.begin(route, key)
				if !succeeded(l.sendTo(&http.Client{Timeout: patience(), Transport: transport}, s, route, key, header...)) {
					if route == "/once" {
						keys[i] = append(keys[i], key)
					}
					time.Sleep(time.Second)
				}
			}
		})
	}
	running.Wait()
	return slices.Concat(keys...)
}

// amidCommits calls crash while clients that never pause keep transactions committing. A database loses a commit, or
// leaves it prepared, only if it dies in the middle of one.
func (l *load) amidCommits(crash func()) {
	var (
		running sync.WaitGroup
		crashed atomic.Bool
	)
	for range committers {
		running.Go(func() {
			for !crashed.Load() {
				key := fmt.Sprint("crowd-", l.crowdKeys.Add(1))
				l.history.begin("/tx", key)
				l.send("/tx", key)
			}
		})
	}
	l.awaitService()
	crash()
	crashed.Store(true)
	running.Wait()
}

// serveLater retries keys that a crowd has left. No server has died meanwhile, so none may stay in doubt.
func (l *load) serveLater(keys []string) {
	var calls []func()
	for _, key := range keys {
		calls = append(calls, func() {
			for end := time.Now().Add(3 * lease); !succeeded(l.send("/once", key)) && time.Now().Before(end); {
				time.Sleep(retryPause)
			}
			l.history.mustHaveSucceeded(key)
		})
	}
	inParallel(calls)
}

func (l *load) send(route, key string, header ...string) (status int) {
	return l.sendTo(l.client, l.rig.anyServer(), route, key, header...)
}

func (l *load) sendTo(client *http.Client, s *server, route, key string, header ...string) (status int) {
	status, body := post(client, *s.url.Load()+route+"?key="+key, header...)
	l.requests.Add(1)
	if succeeded(status) {
		l.served.Add(1)
	}
	l.history.heard(key, status, body)
	return status
}

// awaitService lets traffic flow again between two faults.
func (l *load) awaitService() {
	want := l.served.Load() + 100
	redistest.Await(l.rig.program, "requests succeed again", func() bool { return l.served.Load() >= want })
}

func (l *load) stop(requests int) {
	for l.awaitService(); l.requests.Load() < int64(requests); {
		l.awaitService()
	}
	l.stopping.Store(true)
	l.rig.provider.Calm()
	l.running.Wait()
}

// post returns the status 0 if there was no answer.
func post(client *http.Client, url string, header ...string) (status int, body string) {
	request, err := http.NewRequest(http.MethodPost, url, nil)
	if err != nil {
		panic(err) // the URL is ours
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, ""
	}
	defer func() { _ = response.Body.Close() }()
	var text strings.Builder
	if _, err := io.Copy(&text, response.Body); err != nil {
		return 0, ""
	}
	return response.StatusCode, text.String()
}
