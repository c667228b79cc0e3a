package engine

import (
	"context"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

const (
	standbyMemory  = time.Minute
	standbyTimeout = 500 * time.Millisecond
)

// standbys knows which replicas have priority 0. WAIT counts them like any other, but
// they are never promoted, so they are not among the n of WithReplicas.
type standbys struct {
	asked   []string // addresses
	askedAt time.Time
	found   []string
}

// count returns how many of a primary's live replicas are standbys. Only a replica knows
// its priority; one that cannot be asked is taken for an ordinary one.
func (s *standbys) count(ctx context.Context, n *node, primary info) (count int) {
	var live []string
	for _, r := range primary.replicas() {
		if r.online && r.lag < silentLag {
			live = append(live, r.addr)
		}
	}
	unknown := slices.ContainsFunc(live, func(addr string) bool { return !slices.Contains(s.asked, addr) })
	if unknown || time.Since(s.askedAt) >= standbyMemory {
		s.ask(ctx, n, live)
	}
	for _, addr := range live {
		if slices.Contains(s.found, addr) {
			count++
		}
	}
	return count
}

func (s *standbys) ask(ctx context.Context, n *node, addrs []string) {
	ctx, cancel := context.WithTimeout(ctx, standbyTimeout)
	defer cancel()
	s.asked, s.askedAt = addrs, Now()
	s.found, _ = askAll(ctx, addrs, func(ctx context.Context, addr string) (string, error) {
		conn, err := dialConnection(ctx, n.life, n.store.optionsAt(addr, n.pool.options))
		if err != nil {
			return "", err
		}
		defer conn.close()
		replica, err := askInfo(ctx, conn)
		if replica.get("slave_priority") != "0" {
			addr = ""
		}
		return addr, err
	}, nil)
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
