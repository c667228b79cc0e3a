// Package provider stands for a bank and a warehouse that misbehave as real ones do, and keeps their ledger.
//
// The provider loses a call before or after its effect, or lands it late. It turns calls away before it looks at
// their key, sometimes for longer than it remembers a key. It declines charges, and replays its first answer to a
// key, a decline too. Its look-up lags, and fails now and then.
package provider

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	// memory is how long the provider knows a key.
	memory = 35 * time.Second
	// RerunWindow outlasts a dead server's lease. The rest of the memory is a margin for a server that pauses in a call.
	RerunWindow = 15 * time.Second
	// maxLag bounds how late a call lands, and how far the look-up is behind.
	maxLag = 2 * time.Second
)

// The actions that have an effect. Only a charge is ever declined.
const (
	Charge = "charge"
	Refund = "refund"
	Ship   = "ship"
)

// Provider serves the calls of a Client.
type Provider struct {
	mu       sync.Mutex
	random   *rand.Rand
	calm     bool
	answers  map[string][]answer // by provider key, oldest first; several only if the key was forgotten
	accounts map[string]*Account // by order
	busy     map[call]time.Time  // until when an order's action is turned away, under any key
	mishaps  map[string]int
	receipts int
	late     sync.WaitGroup
}

// Account is what the provider knows of one order.
type Account struct {
	Effects map[string]int // by action
	Refused bool           // a call was declined or turned away
	Calls   []time.Time
}

type call struct{ order, action string }

type answer struct {
	status         int
	receipt        string
	given, visible time.Time // visible is when the look-up has it
}

// New returns a provider that misbehaves until Calm.
func New(seed uint64) *Provider {
	return &Provider{
		random: rand.New(rand.NewPCG(seed, 0)), answers: map[string][]answer{}, accounts: map[string]*Account{},
		busy: map[call]time.Time{}, mishaps: map[string]int{},
	}
}

// Calm ends the mishaps, except that keys are still forgotten. When it returns, the look-up tells the whole truth.
func (p *Provider) Calm() {
	p.mu.Lock()
	p.calm = true
	p.mu.Unlock()
	p.late.Wait()
}

// Account returns a copy of an order's account.
func (p *Provider) Account(order string) Account {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.account(order)
	return Account{maps.Clone(a.Effects), a.Refused, slices.Clone(a.Calls)}
}

// Mishaps counts each way in which the provider has misbehaved.
func (p *Provider) Mishaps() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.mishaps)
}

func (p *Provider) account(order string) *Account {
	if p.accounts[order] == nil {
		p.accounts[order] = &Account{Effects: map[string]int{}}
	}
	return p.accounts[order]
}

func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var a answer
	p.mu.Lock()
	if action, key := r.FormValue("action"), r.FormValue("key"); action == find {
		a = p.find(key)
	} else {
		a = p.receive(call{r.FormValue("order"), action}, key)
	}
	p.mu.Unlock()
	w.WriteHeader(a.status)
	_, _ = io.WriteString(w, a.receipt)
}

// happens decides on a mishap, and counts it.
func (p *Provider) happens(percent int, mishap string) bool {
	if p.calm || p.random.IntN(100) >= percent {
		return false
	}
	p.mishaps[mishap]++
	return true
}

func (p *Provider) lag() time.Duration { return time.Duration(p.random.Int64N(int64(maxLag))) }

// receive is the way from the caller to the ledger, and back.
func (p *Provider) receive(c call, key string) answer {
	account, now, busyPercent := p.account(c.order), time.Now(), 4
	account.Calls = append(account.Calls, now)
	if now.Before(p.busy[c]) {
		busyPercent = 100
	}
	switch {
	case p.happens(busyPercent, "turned a call away"):
		account.Refused = true
		return answer{status: http.StatusTooManyRequests}
	case p.happens(2, "lost a call before its effect"):
	case p.happens(3, "lost a call after its effect"):
		p.perform(c, key)
	case p.happens(2, "landed a call late"):
		lag := p.lag()
		p.late.Go(func() {
			time.Sleep(lag)
			p.mu.Lock()
			defer p.mu.Unlock()
			p.perform(c, key)
		})
	default:
		return p.perform(c, key)
	}
	switch { // a provider that loses calls is often overloaded
	case p.happens(15, "stayed busy until it had forgotten a lost call's key"):
		p.busy[c] = now.Add(maxLag + memory)
	case p.happens(40, "stayed busy for a moment after a lost call"):
		p.busy[c] = now.Add(p.lag())
	}
	return answer{status: http.StatusGatewayTimeout}
}

func (p *Provider) perform(c call, key string) answer {
	now, account := time.Now(), p.account(c.order)
	if earlier := p.answers[key]; earlier != nil {
		if last := earlier[len(earlier)-1]; now.Sub(last.given) < memory {
			p.mishaps["replayed its first answer"]++
			return last
		}
		p.mishaps["had forgotten a key"]++
	}
	a := answer{status: http.StatusOK, given: now, visible: now.Add(p.lag())}
	if c.action == Charge && p.happens(5, "declined a charge") {
		a.status, account.Refused = http.StatusPaymentRequired, true
	} else {
		p.receipts++
		a.receipt = fmt.Sprint(c.action, " ", p.receipts)
		account.Effects[c.action]++
	}
	p.answers[key] = append(p.answers[key], a)
	return a
}

// find searches the ledger, which keeps a key for good, as a payment's metadata.
func (p *Provider) find(key string) answer {
	if p.happens(5, "failed a look-up") {
		return answer{status: http.StatusTooManyRequests}
	}
	for _, a := range slices.Backward(p.answers[key]) {
		if p.calm || time.Now().After(a.visible) {
			return a
		}
		p.mishaps["lagged in a look-up"]++
	}
	return answer{status: http.StatusOK}
}
