package engine

import (
	"context"
	"maps"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

const (
	// The replicas are asked at growing intervals after one has come, since a first question may go unanswered.
	firstStandbyInterval = time.Second
	lastStandbyInterval  = time.Minute
	standbyTimeout       = 500 * time.Millisecond
)

// standbys knows which replicas have priority 0. WAIT counts them like any other, but
// they are never promoted, so they are not among the n of WithReplicas.
type standbys struct {
	isStandby map[string]bool // by address, for all that were last asked
	askedAt   time.Time
	interval  time.Duration
}

// count returns how many of a primary's live replicas are standbys. Only a replica knows its priority. One that
// cannot be asked keeps its last answer, and without any is taken for an ordinary one.
func (s *standbys) count(ctx context.Context, n *node, primary info) (count int) {
	var live []string
	for _, r := range primary.replicas() {
		if r.online && r.lag < silentLag {
			live = append(live, r.addr)
		}
	}
	if slices.ContainsFunc(live, s.isNew) {
		s.interval = 0
	}
	if time.Since(s.askedAt) >= s.interval {
		s.interval = min(max(2*s.interval, firstStandbyInterval), lastStandbyInterval)
		s.ask(ctx, n, live)
	}
	for _, addr := range live {
		if s.isStandby[addr] {
			count++
		}
	}
	return count
}

func (s *standbys) isNew(addr string) bool {
	_, asked := s.isStandby[addr]
	return !asked
}

func (s *standbys) ask(ctx context.Context, n *node, addrs []string) {
	ctx, cancel := context.WithTimeout(ctx, standbyTimeout)
	defer cancel()
	earlier := s.isStandby
	s.isStandby, s.askedAt = map[string]bool{}, Now()
	for _, addr := range addrs {
		s.isStandby[addr] = earlier[addr]
	}
	answers, _ := askAll(ctx, addrs, func(ctx context.Context, addr string) (map[string]bool, error) {
		conn, err := dialConnection(ctx, n.life, n.store.optionsAt(addr, n.pool.options))
		if err != nil {
			return nil, err
		}
		defer conn.close()
		replica, err := askInfo(ctx, conn)
		return map[string]bool{addr: replica.get("slave_priority") == "0"}, err
	}, nil)
	for _, answer := range answers {
		maps.Copy(s.isStandby, answer)
	}
}

// optionsAt returns the options for another server of the deployment.
func (s *Store) optionsAt(addr string, model *goredis.Options) *goredis.Options {
	options := *model
	options.Network, options.Addr = "tcp", addr
	switch {
	case s.sentinels != nil:
		options.Dialer = s.sentinels.dialer(&options)
	case model.Addr == failoverAddr: // its dialer goes to the primary, whatever the address
		options.Dialer = goredis.NewDialer(&options)
	}
	return &options
}
