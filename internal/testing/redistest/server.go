// Package redistest starts real Redis servers on loopback, and breaks them on request.
package redistest

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

// Timeout is how long anything is awaited before a test fails.
const Timeout = 30 * time.Second

// T is the part of testing.TB that benchmarks outside "go test" can offer too.
type T interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

func init() { logging.Disable() } // broken connections are the point here

// Stock is the line of configuration for a server as it comes, with no append-only file.
const Stock = "appendonly no"

// Server is a redis-server process.
type Server struct {
	Addr   string // Host and Port, at which others reach it
	Host   netip.Addr
	Port   int
	Client *goredis.Client // no fault of a Network touches it

	t       T
	direct  string      // the address that it listens on
	tls     *tls.Config // nil without TLS
	dir     string
	args    []string
	process *exec.Cmd
	exited  chan struct{}
}

// Start runs the server named by REDIS_SERVER, or else redis-server, with the given
// lines of configuration. It has an append-only file unless those say [Stock]. Without
// such a program the test is skipped, except in CI.
func Start(t T, config ...string) *Server {
	t.Helper()
	return site{t: t}.Start(config...)
}

// site starts servers: on 127.0.0.1, or each on a host of a Network.
type site struct {
	t       T
	network *Network // may be nil
}

// Start is the function Start.
func (at site) Start(config ...string) *Server {
	at.t.Helper()
	return at.start(nil, append([]string{"appendonly yes"}, config...))
}

func (at site) start(flags, config []string) *Server {
	t := at.t
	t.Helper()
	name := cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server")
	binary, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "" && os.Getenv("REDIS_SERVER") == "" {
		t.Skipf("skipped: this needs a real Redis, and redis-server is not on PATH")
	} else if err != nil {
		t.Fatalf("%v", err)
	}
	for range 5 { // another process may take the port first
		s := &Server{t: t, dir: t.TempDir(), Host: Local, Port: FreePort()}
		port, lines := s.Port, []string{`save ""`, "dir " + strconv.Quote(s.dir), "logfile redis.log"}
		if at.network != nil {
			port = FreePort()
			lines = append(lines, at.network.place(s, port, binary, flags != nil)...)
		}
		s.Addr, s.direct = addrOf(s.Host, s.Port), addrOf(s.Host, port)
		file := filepath.Join(s.dir, "redis.conf")
		s.args = append([]string{binary, file}, flags...)
		lines = append(lines, fmt.Sprint("bind ", s.Host), fmt.Sprint("port ", port))
		if slices.Contains(config, TLS) {
			lines = append(lines, s.useTLS(slices.Contains(config, clusterEnabled))...)
		}
		lines = append(lines, config...)
		if err = os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
			break
		}
		s.Client = s.newClient()
		t.Cleanup(func() {
			s.Kill()
			_ = s.Client.Close()
		})
		if err = s.launch(); err == nil {
			return s
		}
	}
	t.Fatalf("starting %s: %v", binary, err)
	return nil
}

// reserved holds a UDP socket on each port that was given out. The socket keeps other test
// processes off its number while the server is not listening.
var reserved sync.Map

// FreePort returns a port that is free along with its Cluster bus port. Both lie
// under the ephemeral range, so no client takes them while a server restarts.
func FreePort() int {
	for {
		port := 10_000 + rand.IntN(10_000)
		if !isFree(port) || !isFree(port+10_000) {
			continue
		}
		if socket, err := net.ListenPacket("udp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			reserved.Store(port, socket)
			return port
		}
	}
}

func addrOf(host netip.Addr, port int) string { return fmt.Sprint(host, ":", port) }

func isFree(port int) bool {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	return err == nil && listener.Close() == nil
}

func (s *Server) newClient() *goredis.Client {
	return goredis.NewClient(&goredis.Options{Addr: s.direct, TLSConfig: s.tls, Protocol: 2, MaxRetries: -1, DialerRetries: 1, PoolSize: 1000})
}

func (s *Server) launch(flags ...string) error {
	process, exited := exec.Command(s.args[0], slices.Concat(s.args[1:], flags)...), make(chan struct{})
	if err := process.Start(); err != nil {
		return err
	}
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait() // it ends by a kill
		close(exited)
	}()
	for deadline := time.Now().Add(Timeout); time.Now().Before(deadline); {
		select {
		case <-exited:
			log, _ := os.ReadFile(filepath.Join(s.dir, "redis.log"))
			return fmt.Errorf("it exited: %s", log)
		case <-time.After(5 * time.Millisecond):
		}
		if s.ready() {
			return nil
		}
	}
	return fmt.Errorf("no answer within %v", Timeout)
}

func (s *Server) ready() bool {
	probe := s.newClient()
	defer func() { _ = probe.Close() }()
	info, err := probe.Info(context.Background()).Result()
	return err == nil && strings.Contains(info, fmt.Sprintf("process_id:%d\r", s.process.Process.Pid)) &&
		!strings.Contains(info, "\nloading:1")
}

// URL is the server's address for redis.Open.
func (s *Server) URL() string {
	if s.tls != nil {
		return "rediss://" + s.Addr
	}
	return "redis://" + s.Addr
}

// Do runs a command that must succeed.
func (s *Server) Do(args ...any) any {
	s.t.Helper()
	reply, err := s.Client.Do(context.Background(), args...).Result()
	if err != nil {
		s.t.Fatalf("%v on %s: %v", args, s.Addr, err)
	}
	return reply
}

// Info returns a field of INFO, or "" if the server does not give it.
func (s *Server) Info(section, field string) string {
	text := s.Client.Info(context.Background(), section).Val()
	_, rest, _ := strings.Cut(text, "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Calls returns how often the server has run a command.
func (s *Server) Calls(command string) (n int) {
	_, _ = fmt.Sscanf(s.Info("commandstats", "cmdstat_"+command), "calls=%d", &n) // it is not listed before its first call
	return n
}

// Kill ends the process at once, as a power cut would.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill() // it may be dead already
		<-s.exited
	}
}

// Restart kills the process if it lives, and runs it again on its port and files.
func (s *Server) Restart() { s.restartWith() }

func (s *Server) restartWith(flags ...string) {
	s.t.Helper()
	s.Kill()
	if err := s.launch(flags...); err != nil {
		s.t.Fatalf("restarting %s: %v", s.Addr, err)
	}
}

// Pause freezes the process until Resume.
func (s *Server) Pause() { Pause(s.t, s.process.Process) }

// Resume ends a Pause.
func (s *Server) Resume() { Resume(s.t, s.process.Process) }

// Await polls until a state that announces itself in no other way has come.
func Await(t T, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); !reached(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
