// Package alarm rings many alarms from one timer. A runtime timer starts a goroutine
// when it fires, so 50,000 leases that fall due together would start 50,000.
package alarm

import (
	"container/heap"
	"sync"
	"time"
)

// Ringer is what an alarm rings. Ring must not block.
type Ringer interface{ Ring() }

// Func is a function as a Ringer.
type Func func()

// Ring implements Ringer.
func (f Func) Ring() { f() }

// Alarm rings at the time that it was set to.
type Alarm struct {
	Ringer

	at    time.Time
	place int // in the clock's heap, plus one; zero if not set
}

// Clock holds alarms. Its zero value is ready, and it has a goroutine only while it rings.
type Clock struct {
	mu      sync.Mutex
	alarms  schedule
	timer   *time.Timer
	next    time.Time // when timer fires; zero if it will not
	ringing bool
}

// Set sets an alarm, or moves it.
func (c *Clock) Set(a *Alarm, at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a.at = at
	if a.place == 0 {
		heap.Push(&c.alarms, a)
	} else {
		heap.Fix(&c.alarms, a.place-1)
	}
	if !c.ringing && (c.next.IsZero() || at.Before(c.next)) {
		c.arm(at)
	}
}

// Cancel reports whether the alarm was still set. It leaves the timer to fire in vain, which is cheaper.
func (c *Clock) Cancel(a *Alarm) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.place == 0 {
		return false
	}
	heap.Remove(&c.alarms, a.place-1)
	return true
}

func (c *Clock) arm(at time.Time) {
	c.next = at
	if c.timer == nil {
		c.timer = time.AfterFunc(time.Until(at), c.ring)
	} else {
		c.timer.Reset(time.Until(at))
	}
}

func (c *Clock) ring() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ringing {
		return
	}
	c.ringing = true
	for len(c.alarms) > 0 && time.Until(c.alarms[0].at) <= 0 {
		due := c.alarms[0]
		heap.Pop(&c.alarms)
		c.mu.Unlock()
		due.Ring()
		c.mu.Lock()
	}
	c.ringing, c.next = false, (time.Time{})
	if len(c.alarms) > 0 {
		c.arm(c.alarms[0].at)
	}
}

// schedule is a heap with the earliest alarm on top.
type schedule []*Alarm

func (s schedule) Len() int           { return len(s) }
func (s schedule) Less(i, j int) bool { return s[i].at.Before(s[j].at) }

func (s schedule) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].place, s[j].place = i+1, j+1
}

func (s *schedule) Push(x any) {
	a, _ := x.(*Alarm)
	*s = append(*s, a)
	a.place = len(*s)
}

func (s *schedule) Pop() any {
	last := len(*s) - 1
	a := (*s)[last]
	a.place, (*s)[last], *s = 0, nil, (*s)[:last]
	return a
}
