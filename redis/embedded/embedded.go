// Package embedded runs a Redis stand-in inside the process, for demos and tests.
// It keeps nothing on disk and no other instance of a service shares it, so it
// has no place in production. A store on it needs no [redis.AllowDataLoss].
package embedded

import (
	"context"
	"crypto/fips140"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"

	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/redis"
)

// What the stand-in is, in the words that a Store asks for.
const info = "redis_version:7.0.0\r\nredis_mode:standalone\r\nmaxmemory:0\r\nmaxmemory_policy:noeviction\r\nrole:master\r\n" +
	engine.EmbeddedField + ":1\r\n"

// Server is miniredis on a loopback port, with TTLs that run.
type Server struct {
	mini  *miniredis.Miniredis
	store *redis.Store
	clock sync.Mutex // keeps the times that mini is given in order
}

// Start runs a server and opens a store on it with opts.
func Start(opts ...redis.Option) (*Server, error) {
	var mini *miniredis.Miniredis
	var err error
	fips140.WithoutEnforcement(func() { mini, err = miniredis.Run() }) // its goroutines name scripts by SHA-1, as Redis does
	if err != nil {
		return nil, fmt.Errorf("embedded: %w", err)
	}
	s := &Server{mini: mini}
	mini.ClockTTL(true)
	mini.Server().SetPreHook(func(peer *server.Peer, command string, _ ...string) bool {
		s.tick(command)
		if command != "INFO" {
			return false
		}
		peer.WriteBulk(info)
		return true
	})
	if s.store, err = redis.Open(context.Background(), s.URL(), opts...); err != nil {
		mini.Close()
		return nil, err
	}
	return s, nil
}

// tick sets the clock before a command, so that it stands still during a script, as Redis's does.
// A script's own commands come here too, and are known by the lock that it holds.
func (s *Server) tick(command string) {
	if !strings.HasPrefix(command, "EVAL") {
		if !s.mini.TryLock() {
			return
		}
		s.mini.Unlock()
	}
	s.clock.Lock()
	defer s.clock.Unlock()
	s.mini.SetTime(time.Now())
}

// TB is the part of [testing.TB] that [New] needs.
type TB interface {
	Helper()
	Cleanup(func())
	Fatal(args ...any)
}

// New is [Start] for a test. The server is closed when the test ends.
func New(t TB, opts ...redis.Option) *Server {
	t.Helper()
	s, err := Start(opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
	})
	return s
}

// Store returns the server's store.
func (s *Server) Store() *redis.Store { return s.store }

// URL returns the server's address, for [redis.Open] or any Redis client.
func (s *Server) URL() string { return "redis://" + s.mini.Addr() }

// Advance moves the clock of every lease, cooldown and retention forward by d.
func (s *Server) Advance(d time.Duration) { s.mini.FastForward(d) }

// Close closes the store and stops the server.
func (s *Server) Close() error {
	defer s.mini.Close()
	return s.store.Close()
}
