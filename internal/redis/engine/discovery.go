package engine

import (
	"context"
	"time"
)

// contactTimeout is how long a Sentinel or Cluster node may wait for a primary's reply and still vouch for it.
const contactTimeout = 3 * time.Second

// discovery is whatever says which server is the primary: an address, Sentinels or a Cluster.
// One watcher uses it, and calls the methods in this order.
type discovery interface {
	// locate makes the next dial reach the current primary.
	locate(ctx context.Context) error
	// replicas returns how many the server is known to have, dead ones included.
	replicas(ctx context.Context, server *connection) (int, error)
	// verify fails unless a majority of those who could replace the server, which has just
	// been dialled, still take it for the primary and have heard from it after since.
	verify(ctx context.Context, since time.Time) error
}

// plainAddress is the discovery of a server that is simply dialled. Whichever a new connection reaches is the primary.
type plainAddress struct{}

func (plainAddress) locate(context.Context) error                       { return nil }
func (plainAddress) replicas(context.Context, *connection) (int, error) { return 0, nil }
func (plainAddress) verify(context.Context, time.Time) error            { return nil }
