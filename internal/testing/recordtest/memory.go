// Package recordtest has the suite that every back end passes, and a back end in memory.
package recordtest

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/wait"
)

// Memory is the simplest record.Backend. It goes by the process's clock, so testing/synctest can move that.
type Memory struct {
	queues *wait.Queues

	mu      sync.Mutex
	entries map[string]entry
	due     map[string]dueEntry            // by id
	inbox   map[string]map[string]*message // by id and key
	writes  int
}

type entry struct {
	record  record.Record
	expires time.Time
}

// NewMemory returns an empty back end.
func NewMemory() *Memory {
	return &Memory{
		entries: map[string]entry{}, due: map[string]dueEntry{}, inbox: map[string]map[string]*message{},
		queues: wait.NewQueues(func(string) func() { return func() {} }),
	}
}

func (m *Memory) get(id string) *record.Record {
	e := m.entries[id]
	e.record.TTL = time.Until(e.expires)
	if e.record.TTL <= 0 {
		return nil
	}
	return &e.record
}

func (m *Memory) put(id string, r *record.Record) {
	delete(m.entries, id)
	if r != nil {
		m.writes++
		e := entry{record: *r, expires: time.Now().Add(r.TTL)}
		e.record.Version = strconv.Itoa(m.writes)
		m.entries[id] = e
	}
}

func (m *Memory) swap(ctx context.Context, id string, previous, next *record.Record) (swapped bool, found *record.Record, err error) {
	if err := ctx.Err(); err != nil {
		return false, nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	found = m.get(id)
	unchanged := found != nil && previous != nil && found.Version == previous.Version && !found.InProgress()
	if !unchanged && (found != nil || previous != nil) {
		return false, found, nil
	}
	m.put(id, next)
	return true, nil, nil
}

// Check implements record.Backend.
func (*Memory) Check() error { return nil }

// Queue implements record.Backend.
func (m *Memory) Queue(id string) (*wait.Queues, string) { return m.queues, id }

// Closed implements record.Backend.
func (*Memory) Closed() <-chan struct{} { return nil }

// Read implements record.Backend.
func (m *Memory) Read(_ context.Context, id string) (*record.Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.get(id); r != nil {
		return r, nil
	}
	return nil, record.ErrNotFound
}

// Swap implements record.Backend.
func (m *Memory) Swap(ctx context.Context, id string, previous, next *record.Record) (bool, error) {
	swapped, _, err := m.swap(ctx, id, previous, next)
	return swapped, err
}

// Claim implements record.Backend.
func (m *Memory) Claim(ctx context.Context, id string, previous, next *record.Record) (record.Claim, *record.Record, error) {
	if claimed, found, err := m.swap(ctx, id, previous, next); !claimed {
		return nil, found, err
	}
	return &memoryClaim{Memory: m, id: id, owner: next.Owner}, nil, nil
}

type memoryClaim struct {
	*Memory
	id, owner string
}

func (c *memoryClaim) own() *record.Record {
	if r := c.get(c.id); r != nil && r.Owner == c.owner && r.State == record.Running {
		return r
	}
	return nil
}

func (c *memoryClaim) Save(step record.Step) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.own()
	if r == nil {
		return lease.ErrTaken
	}
	r.Steps = slices.Clone(r.Steps)
	if at := slices.IndexFunc(r.Steps, func(s record.Step) bool { return s.Name == step.Name }); at < 0 {
		r.Steps = append(r.Steps, step)
	} else if step.Serial > r.Steps[at].Serial {
		r.Steps[at] = step
	}
	c.put(c.id, r)
	return nil
}

func (c *memoryClaim) Replace(next *record.Record) (record.Claim, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.own() == nil {
		return nil, lease.ErrTaken
	}
	c.put(c.id, next)
	return c, nil
}

func (c *memoryClaim) Renew(length time.Duration, done func(error)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.own()
	if r == nil {
		go done(lease.ErrTaken)
		return
	}
	c.entries[c.id] = entry{record: *r, expires: time.Now().Add(length + r.DoubtRetention)}
	go done(nil)
}

func (c *memoryClaim) End(next *record.Record, over func(error)) {
	c.mu.Lock()
	err := lease.ErrTaken
	if c.own() != nil || c.get(c.id) == nil && next != nil && next.Owner == c.owner {
		c.put(c.id, next)
		err = nil
	}
	c.mu.Unlock()
	over(err)
}
