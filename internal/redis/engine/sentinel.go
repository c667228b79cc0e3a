package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/internal/report"
)

// sentinels is the discovery that asks every Sentinel. go-redis asks one and stays with it,
// so behind a partition it stays with the old primary.
type sentinels struct {
	options *goredis.FailoverOptions
	store   *Store
	primary atomic.Pointer[string] // its address

	links    map[string]*linkPool // by the Sentinel's address
	epoch    int64                // of the failover that named primary
	opinions []opinion            // at the last locate
}

// opinion is one Sentinel's answer.
type opinion struct {
	primary     string
	epoch       int64
	replicas    int
	heard       time.Time // when the primary last answered it
	failingOver bool      // it has agreed with others that the primary is down, or has begun a failover
	others      []string  // the other Sentinels' addresses
	who         string    // tells one Sentinel under two addresses from two
}

// primaryOptions returns the options of a client that dials the named primary, and is otherwise like failover.
func (s *sentinels) primaryOptions(failover *goredis.Client) *goredis.Options {
	options := optionsLike(failover)
	dial := s.dialer(options)
	options.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
		addr := s.primary.Load()
		if addr == nil {
			return nil, errors.New("no Sentinel has named the primary")
		}
		return dial(ctx, network, *addr)
	}
	return options
}

func (s *sentinels) dialer(options *goredis.Options) func(context.Context, string, string) (net.Conn, error) {
	if s.options.Dialer != nil {
		return s.options.Dialer
	}
	return goredis.NewDialer(options)
}

// locate follows the latest failover that any Sentinel knows of, as they do among themselves.
func (s *sentinels) locate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, min(s.store.config.Timeout/2, 2*time.Second))
	defer cancel()
	known := s.discover()
	answers, err := askAll(ctx, known, s.ask, isMajority)
	s.opinions = distinct(answers)
	if len(known) >= population(answers) && !isMajority(answers) && s.primary.Load() != nil {
		s.store.Log(report.Rarely, slog.LevelWarn, "no majority of the Sentinels answers, so the primary cannot go on without a replica", "error", err)
	}
	if len(s.opinions) == 0 {
		if s.primary.Load() == nil {
			return fmt.Errorf("asking the Sentinels for %q: %w", s.options.MasterName, err)
		}
		return nil // the primary may serve on without them
	}
	best := slices.MaxFunc(s.opinions, func(a, b opinion) int {
		return cmp.Or(cmp.Compare(a.epoch, b.epoch), s.votes(a.primary)-s.votes(b.primary))
	})
	if best.epoch >= s.epoch || isMajority(s.opinions) { // Sentinels that were set up anew count from zero
		s.epoch = best.epoch
		s.primary.Store(&best.primary)
	}
	return nil
}

func (s *sentinels) replicas(context.Context, *link) (n int, _ error) {
	for _, o := range s.opinions {
		n = max(n, o.replicas)
	}
	return n, nil
}

func (s *sentinels) verify(_ context.Context, since time.Time) error {
	inTouch := 0
	for _, o := range s.opinions {
		if o.primary != *s.primary.Load() {
			continue
		}
		if o.failingOver {
			return errors.New("the Sentinels are replacing it")
		}
		if o.heard.After(since) && time.Since(o.heard) < contactTimeout {
			inTouch++
		}
	}
	if all := population(s.opinions); inTouch <= all/2 {
		return fmt.Errorf("only %d Sentinel(s) vouch for it, which is no majority", inTouch)
	}
	return nil
}

func (s *sentinels) votes(primary string) (n int) {
	for _, o := range s.opinions {
		if o.primary == primary {
			n++
		}
	}
	return n
}

// population is how many Sentinels there are, dead ones included.
func population(opinions []opinion) (n int) {
	for _, o := range opinions {
		n = max(n, 1+len(o.others))
	}
	return n
}

func isMajority(opinions []opinion) bool { return len(distinct(opinions)) > population(opinions)/2 }

func distinct(opinions []opinion) []opinion {
	byWho := map[string]opinion{}
	for _, o := range opinions {
		byWho[o.who] = o
	}
	return slices.Collect(maps.Values(byWho))
}

// discover keeps the ways to the Sentinels that were given, and to those that they know.
func (s *sentinels) discover() []*linkPool {
	current := slices.Clone(s.options.SentinelAddrs)
	for _, o := range s.opinions {
		current = append(current, o.others...)
	}
	for _, addr := range current {
		if s.links[addr] == nil {
			s.links[addr] = s.newLinks(addr)
		}
	}
	for addr, links := range s.links {
		// A Sentinel does not list itself, so only two answers show that one has left.
		if len(s.opinions) > 1 && !slices.Contains(current, addr) {
			links.clear()
			delete(s.links, addr)
		}
	}
	return slices.Collect(maps.Values(s.links))
}

func (s *sentinels) newLinks(addr string) *linkPool {
	options := &goredis.Options{
		Network: "tcp", Addr: addr, TLSConfig: s.options.TLSConfig, Protocol: resp2, DisableIdentity: true,
		Username: s.options.SentinelUsername, Password: s.options.SentinelPassword, AuthEmptyPassword: s.options.SentinelAuthEmptyPassword,
	}
	options.Dialer = s.dialer(options)
	links := &linkPool{life: s.store.life, options: options}
	context.AfterFunc(s.store.life, links.clear)
	return links
}

func (s *sentinels) ask(ctx context.Context, links *linkPool) (o opinion, err error) {
	name, asked := s.options.MasterName, Now()
	named := goredis.NewStringSliceCmd(ctx, "sentinel", "get-master-addr-by-name", name)
	state := goredis.NewMapStringStringCmd(ctx, "sentinel", "master", name)
	others := goredis.NewMapStringStringSliceCmd(ctx, "sentinel", "sentinels", name)
	err = links.ask(ctx, func(l *link) error {
		_, err := l.Pipelined(ctx, func(pipe goredis.Pipeliner) error { return pipe.BatchProcess(ctx, state, named, others) })
		return err
	})
	if err != nil {
		return o, err
	}
	if len(named.Val()) != 2 {
		return o, errors.New("a Sentinel gave no address")
	}

	fields := state.Val()
	o.primary = net.JoinHostPort(named.Val()[0], named.Val()[1])
	o.epoch, _ = strconv.ParseInt(fields["config-epoch"], 10, 64)
	o.replicas, _ = strconv.Atoi(fields["num-slaves"])
	o.heard = asked
	// While a failover's leader names the new primary, its other fields still describe the old.
	if net.JoinHostPort(fields["ip"], fields["port"]) == o.primary {
		silent, _ := strconv.Atoi(fields["last-ok-ping-reply"])
		o.heard = asked.Add(-time.Duration(silent) * time.Millisecond)
		o.failingOver = strings.Contains(fields["flags"], "o_down") || strings.Contains(fields["flags"], "failover_in_progress")
	}
	var ids []string
	for _, other := range others.Val() {
		o.others, ids = append(o.others, net.JoinHostPort(other["ip"], other["port"])), append(ids, other["runid"])
	}
	slices.Sort(ids)
	o.who = strings.Join(ids, " ") // each lists all but itself
	return o, nil
}
