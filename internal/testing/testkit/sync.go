package testkit

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/ginonce/ginonce/internal/testing/redistest"
)

// Receive returns the next value from c, or fails the test.
func Receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(redistest.Timeout):
		t.Fatal("gave up waiting on a channel")
		panic("unreachable")
	}
}

// Go runs fn on a goroutine, and returns the channel that gets its result.
func Go[T any](fn func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- fn() }()
	return result
}

// Crowd runs fn n times at once, and returns the results by index.
func Crowd[T any](n int, fn func(i int) T) []T {
	results := make([]T, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { results[i] = fn(i) })
	}
	wg.Wait()
	return results
}

// Gate holds up handlers and other work until a test lets them go.
type Gate struct {
	entered chan struct{}
	opened  chan struct{}
	// Open lets all through, now and later.
	Open func()
}

// NewGate returns a closed gate, which opens at the latest when the test ends.
func NewGate(t testing.TB) *Gate {
	g := &Gate{entered: make(chan struct{}, 1000), opened: make(chan struct{})}
	g.Open = sync.OnceFunc(func() { close(g.opened) })
	context.AfterFunc(t.Context(), g.Open) // before the clean-ups that wait for handlers
	return g
}

// Pass waits at the gate.
func (g *Gate) Pass() {
	g.entered <- struct{}{}
	<-g.opened
}

// Await waits until one more has come to the gate.
func (g *Gate) Await(t testing.TB) {
	t.Helper()
	Receive(t, g.entered)
}
