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

// Open returns a store on a client of its own.
func Open(ctx context.Context, rawURL string, config Config) (*Store, error) {
	client, err := dial(rawURL, false)
	if err != nil {
		return nil, err
	}
	s, err := start(ctx, client, true, config)
	if _, plain := client.(*goredis.Client); !plain || !errors.Is(err, errClusterNode) {
		return s, err
	}
	if client, err = dial(rawURL, true); err != nil {
		return nil, err
	}
	return start(ctx, client, true, config)
}

// dial makes the client that a URL stands for, without connecting.
func dial(rawURL string, cluster bool) (goredis.UniversalClient, error) {
	client, err := newClient(rawURL, cluster)
	switch {
	case err == nil:
		return client, nil
	case strings.Contains(rawURL, "@"), strings.Contains(rawURL, "password"):
		// Parse errors quote pieces of the URL, and a stray character moves a password into any piece.
		return nil, errSecretURL
	}
	return nil, fmt.Errorf("redis: invalid URL: %w", err)
}

func newClient(rawURL string, cluster bool) (goredis.UniversalClient, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, err
	}
	switch query := u.Query(); {
	case strings.Contains(u.Fragment+u.Opaque, "@"):
		return nil, errSecretURL
	case query.Has("master_name"):
		return newSentinelClient(rawURL)
	case query.Has("addr"), cluster:
		return newClusterClient(rawURL)
	}
	options, err := goredis.ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	options.ContextTimeoutEnabled, options.DisableIdentity, options.Protocol = true, true, cmp.Or(options.Protocol, resp2)
	return goredis.NewClient(options), nil
}

func newSentinelClient(rawURL string) (goredis.UniversalClient, error) {
	options, err := goredis.ParseFailoverURL(rawURL)
	if err != nil {
		return nil, err
	}
	if options.RouteByLatency || options.RouteRandomly || options.ReplicaOnly {
		return nil, errors.New("locks live on the primary: drop route_by_latency, route_randomly and replica_only")
	}
	if options.TLSConfig != nil {
		options.TLSConfig.ServerName = "" // each server shows its own name, not the first Sentinel's
	}
	options.ContextTimeoutEnabled, options.DisableIdentity, options.Protocol = true, true, cmp.Or(options.Protocol, resp2)
	return goredis.NewFailoverClient(options), nil
}

func newClusterClient(rawURL string) (goredis.UniversalClient, error) {
	options, err := goredis.ParseClusterURL(rawURL)
	if err != nil {
		return nil, err
	}
	options.ContextTimeoutEnabled, options.DisableIdentity, options.Protocol = true, true, cmp.Or(options.Protocol, resp2)
	return goredis.NewClusterClient(options), nil
}
