package engine

import (
	"cmp"
	"context"
	"net"
	"os"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"
)

var (
	defaultStore atomic.Pointer[Store]
	standIn      atomic.Pointer[goredis.UniversalClient]
)

// SetDefault replaces the default store. With nil, the next use opens one.
func SetDefault(s *Store) {
	defaultStore.Store(s)
	standIn.Store(nil)
}

// Default returns the default store. A failure to open it is not remembered.
func Default() (*Store, error) {
	for {
		if s := defaultStore.Load(); s != nil {
			return s, nil
		}
		s, err := Open(context.Background(), defaultURL(), DefaultConfig())
		if err != nil {
			return nil, err
		}
		if !defaultStore.CompareAndSwap(nil, s) {
			_ = s.Close() // another caller was quicker, and this one was never used
		}
	}
}

// DefaultClient returns the default store's client. While that store cannot be
// opened it returns a stand-in, whose commands report the cause.
func DefaultClient() goredis.UniversalClient {
	s, err := Default()
	if err == nil {
		return s.client
	}
	if client := standIn.Load(); client != nil {
		return *client
	}
	client, _, urlErr := dial(defaultURL(), false)
	if urlErr != nil {
		client = goredis.NewClient(&goredis.Options{
			Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, urlErr },
		})
	}
	standIn.Store(&client)
	return client
}

func defaultURL() string { return cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379") }
