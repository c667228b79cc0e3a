package main

import (
	"context"
	"flag"
	"log/slog"
	"net"
	"net/url"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ginonce/ginonce/redis"
)

var (
	redisURL = flag.String("redis", "", "Redis's `URL`")
	source   = flag.String("host", "", "wrap a client that connects from this `address`, instead of opening the URL")
	verbose  = flag.Bool("log", false, "print the store's log")
)

// newClient returns go-redis at its defaults, and the options that it was made with if it has Sentinels.
func newClient() (goredis.UniversalClient, *goredis.FailoverOptions) {
	u, err := url.Parse(*redisURL)
	must(err)
	options := &goredis.UniversalOptions{
		Addrs: append(u.Query()["addr"], u.Host), MasterName: u.Query().Get("master_name"),
		Dialer: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(*source)}}).DialContext,
	}
	if options.MasterName == "" {
		return goredis.NewUniversalClient(options), nil
	}
	return goredis.NewUniversalClient(options), options.Failover()
}

// connect opens a store at its default settings, and outlasts a fault that is under way.
func connect() *redis.Store {
	opts := []redis.Option{redis.WithLogger(slog.New(slog.DiscardHandler))}
	if *verbose {
		opts = []redis.Option{redis.WithLogger(slog.With("host", *source))}
	}
	open := func() (*redis.Store, error) { return redis.Open(context.Background(), *redisURL, opts...) }
	if *source != "" {
		client, sentinels := newClient()
		if sentinels != nil {
			opts = append(opts, redis.WithSentinels(sentinels))
		}
		open = func() (*redis.Store, error) { return redis.Wrap(context.Background(), client, opts...) }
	}
	return patiently(open)
}

func patiently[Store any](open func() (Store, error)) Store {
	store, err := open()
	for giveUp := time.Now().Add(time.Minute); err != nil && time.Now().Before(giveUp); store, err = open() {
		time.Sleep(250 * time.Millisecond)
	}
	must(err)
	return store
}
