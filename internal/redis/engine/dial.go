package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	goredis "github.com/redis/go-redis/v9"
)

// RESP3 makes go-redis look for push messages around every call, which costs system calls.
// Our clients also skip CLIENT SETINFO, which no ACL rule can allow on every version.
const resp2 = 2

var errSecretURL = errors.New("redis: invalid URL (details withheld, as it holds a password): " +
	"check its scheme, port, database and option names, and percent-encode the password")

// failoverAddr is what go-redis puts for the address of a failover client.
const failoverAddr = "FailoverClient"

var (
	errNoFailover     = errors.New("redis: WithSentinels is for Wrap with a client from NewFailoverClient; for Open, put master_name in the URL")
	errReplicaRouting = errors.New("locks live on the primary: drop ReplicaOnly, RouteByLatency and RouteRandomly " +
		"(in a URL, replica_only, route_by_latency and route_randomly)")
)

// Open returns a store on a client of its own.
func Open(ctx context.Context, rawURL string, config Config) (s *Store, err error) {
	if config.Sentinels != nil {
		return nil, errNoFailover
	}
	for _, cluster := range []bool{false, true} { // a URL with one address may be a Cluster's
		var client goredis.UniversalClient
		if client, config.Sentinels, err = dial(rawURL, cluster); err != nil {
			return nil, err
		}
		if s, err = start(ctx, client, true, config); !errors.Is(err, errClusterNode) {
			break
		}
	}
	return s, err
}

// dial makes the client that a URL stands for, without connecting.
func dial(rawURL string, cluster bool) (goredis.UniversalClient, *goredis.FailoverOptions, error) {
	client, sentinels, err := newClient(rawURL, cluster)
	switch {
	case err == nil, errors.Is(err, errClusterDB), errors.Is(err, errReplicaRouting):
		return client, sentinels, err
	case strings.Contains(rawURL, "@"), strings.Contains(rawURL, "password"):
		// Parse errors quote pieces of the URL, and a stray character moves a password into any piece.
		return nil, nil, errSecretURL
	}
	return nil, nil, fmt.Errorf("redis: invalid URL: %w", err)
}

func newClient(rawURL string, cluster bool) (goredis.UniversalClient, *goredis.FailoverOptions, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, nil, err
	}
	cluster = cluster || u.Query().Has("addr")
	switch {
	case strings.Contains(u.Fragment+u.Opaque, "@"):
		return nil, nil, errSecretURL
	case u.Query().Has("master_name"):
		options, err := goredis.ParseFailoverURL(rawURL)
		if err := cmp.Or(err, CheckSentinels(options)); err != nil {
			return nil, nil, err
		}
		if options.TLSConfig != nil {
			options.TLSConfig.ServerName = "" // each server shows its own name, not the first Sentinel's
		}
		options.ContextTimeoutEnabled, options.DisableIdentity, options.Protocol = true, true, cmp.Or(options.Protocol, resp2)
		return goredis.NewFailoverClient(options), options, nil
	case cluster && strings.Trim(u.Path, "/0") != "": // go-redis would ignore the number
		return nil, nil, errClusterDB
	case cluster:
		options, err := goredis.ParseClusterURL(rawURL)
		if err != nil {
			return nil, nil, err
		}
		options.ContextTimeoutEnabled, options.DisableIdentity, options.Protocol = true, true, cmp.Or(options.Protocol, resp2)
		return goredis.NewClusterClient(options), nil, nil
	}
	options, err := goredis.ParseURL(rawURL)
	if err != nil {
		return nil, nil, err
	}
	options.ContextTimeoutEnabled, options.DisableIdentity, options.Protocol = true, true, cmp.Or(options.Protocol, resp2)
	return goredis.NewClient(options), nil, nil
}

// CheckSentinels refuses options that do not lead to one primary.
func CheckSentinels(options *goredis.FailoverOptions) error {
	switch {
	case options == nil || options.MasterName == "" || len(options.SentinelAddrs) == 0:
		return errors.New("the primary's name or the Sentinels' addresses are missing")
	case options.RouteByLatency || options.RouteRandomly || options.ReplicaOnly:
		return errReplicaRouting
	}
	return nil
}
