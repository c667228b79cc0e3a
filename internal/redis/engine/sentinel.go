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

	pools map[string]*connectionPool // by the Sentinel's address
	epoch int64                      // of the failover that named primary
	views []sentinelView             // at the last locate
}

// sentinelView is one Sentinel's answer.
type sentinelView struct {
	primary     string
	epoch       int64
	replicas    int
	heard       time.Time // when the primary last answered it
	failingOver bool      // it has agreed with others that the primary is down, or has begun a failover
	others      []string  // the other Sentinels' addresses
	identity    string    // tells one Sentinel under two addresses from two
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
	s.views = distinct(answers)
	if len(known) >= sentinelCount(answers) && !isMajority(answers) && s.primary.Load() != nil {
		s.store.Log(report.Rarely, slog.LevelWarn, "no majority of the Sentinels answers, so the primary cannot go on without a replica", "error", err)
	}
	if len(s.views) == 0 {
		if s.primary.Load() == nil {
			return fmt.Errorf("asking the Sentinels for %q: %w", s.options.MasterName, err)
		}
		return nil // the primary may serve on without them
	}
	best := slices.MaxFunc(s.views, func(a, b sentinelView) int {
		return cmp.Or(cmp.Compare(a.epoch, b.epoch), s.votes(a.primary)-s.votes(b.primary))
	})
	if best.epoch >= s.epoch || isMajority(s.views) { // Sentinels that were set up anew count from zero
		s.epoch = best.epoch
		s.primary.Store(&best.primary)
	}
	return nil
}

func (s *sentinels) replicas(context.Context, *connection) (n int, _ error) {
	for _, v := range s.views {
		n = max(n, v.replicas)
	}
	return n, nil
}

func (s *sentinels) verify(_ context.Context, since time.Time) error {
	inTouch := 0
	for _, v := range s.views {
		if v.primary != *s.primary.Load() {
			continue
		}
		if v.failingOver {
			return errors.New("the Sentinels are replacing it")
		}
		if v.heard.After(since) && time.Since(v.heard) < contactTimeout {
			inTouch++
		}
	}
	if all := sentinelCount(s.views); inTouch <= all/2 {
		return fmt.Errorf("only %d Sentinel(s) vouch for it, which is no majority", inTouch)
	}
	return nil
}

func (s *sentinels) votes(primary string) (n int) {
	for _, v := range s.views {
		if v.primary == primary {
			n++
		}
	}
	return n
}

// sentinelCount is how many Sentinels there are, dead ones included.
func sentinelCount(views []sentinelView) (n int) {
	for _, v := range views {
		n = max(n, 1+len(v.others))
	}
	return n
}

func isMajority(views []sentinelView) bool { return len(distinct(views)) > sentinelCount(views)/2 }

func distinct(views []sentinelView) []sentinelView {
	byIdentity := map[string]sentinelView{}
	for _, v := range views {
		byIdentity[v.identity] = v
	}
	return slices.Collect(maps.Values(byIdentity))
}

// discover returns a pool for each Sentinel that was given, and for each that those know.
func (s *sentinels) discover() []*connectionPool {
	current := slices.Clone(s.options.SentinelAddrs)
	for _, v := range s.views {
		current = append(current, v.others...)
	}
	for _, addr := range current {
		if s.pools[addr] == nil {
			s.pools[addr] = s.newPool(addr)
		}
	}
	for addr, pool := range s.pools {
		// A Sentinel does not list itself, so only two answers show that one has left.
		if len(s.views) > 1 && !slices.Contains(current, addr) {
			pool.clear()
			delete(s.pools, addr)
		}
	}
	return slices.Collect(maps.Values(s.pools))
}

func (s *sentinels) newPool(addr string) *connectionPool {
	options := &goredis.Options{
		Network: "tcp", Addr: addr, TLSConfig: s.options.TLSConfig, Protocol: resp2, DisableIdentity: true,
		Username: s.options.SentinelUsername, Password: s.options.SentinelPassword, AuthEmptyPassword: s.options.SentinelAuthEmptyPassword,
	}
	options.Dialer = s.dialer(options)
	pool := &connectionPool{life: s.store.life, options: options}
	context.AfterFunc(s.store.life, pool.clear)
	return pool
}

func (s *sentinels) ask(ctx context.Context, pool *connectionPool) (v sentinelView, err error) {
	name, asked := s.options.MasterName, Now()
	named := goredis.NewStringSliceCmd(ctx, "sentinel", "get-master-addr-by-name", name)
	state := goredis.NewMapStringStringCmd(ctx, "sentinel", "master", name)
	others := goredis.NewMapStringStringSliceCmd(ctx, "sentinel", "sentinels", name)
	err = pool.ask(ctx, func(conn *connection) error {
		_, err := conn.Pipelined(ctx, func(pipe goredis.Pipeliner) error { return pipe.BatchProcess(ctx, state, named, others) })
		return err
	})
	if err != nil {
		return v, err
	}
	if len(named.Val()) != 2 {
		return v, errors.New("a Sentinel gave no address")
	}

	fields := state.Val()
	v.primary = net.JoinHostPort(named.Val()[0], named.Val()[1])
	v.epoch, _ = strconv.ParseInt(fields["config-epoch"], 10, 64)
	v.replicas, _ = strconv.Atoi(fields["num-slaves"])
	v.heard = asked
	// While a failover's leader names the new primary, its other fields still describe the old.
	if net.JoinHostPort(fields["ip"], fields["port"]) == v.primary {
		silent, _ := strconv.Atoi(fields["last-ok-ping-reply"])
		v.heard = asked.Add(-time.Duration(silent) * time.Millisecond)
		v.failingOver = strings.Contains(fields["flags"], "o_down") || strings.Contains(fields["flags"], "failover_in_progress")
	}
	var ids []string
	for _, other := range others.Val() {
		v.others, ids = append(v.others, net.JoinHostPort(other["ip"], other["port"])), append(ids, other["runid"])
	}
	slices.Sort(ids)
	v.identity = strings.Join(ids, " ") // each lists all but itself
	return v, nil
}
