package pool

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// PostgreSQL commits first, and then waits for its synchronous replicas. If a cancel, the end of the session or a restart
// cuts that wait short, everybody can read the commit, though a failover would lose it. After a cancel, the commit even
// reports success. Drivers cancel whenever a context ends, and so may an operator or any other program.
// Semi-synchronous replication is the same on MariaDB, and on MySQL after a restart.
//
// So on a primary with synchronous replicas, nothing that the store has written or read counts until it is confirmed:
// on the same connection, the store commits once more, and sees that the replicas have that commit. They replicate in
// order, so they then have all that came before it, whoever wrote it and however lazily.

// primaryMaxAge is how soon the store notices that a primary has been given synchronous replicas.
const primaryMaxAge = time.Second

// replication is what a store knows of its database's synchronous replicas.
type replication struct {
	primary atomic.Pointer[primary]
	// exists stays set, since after a failover the pool may still have connections to the old primary.
	exists atomic.Bool
	isAway atomic.Bool // the last confirmation has failed
}

// primary is the server that the store has last asked.
type primary struct {
	id      string
	askedAt time.Time
}

var errNotConfirmed = errors.New("no synchronous replica has confirmed it")

// primaryID seldom needs a statement. It also notes whether the primary has synchronous replicas.
func (p *Pool) primaryID(ctx context.Context, conn dialect.Conn) (string, error) {
	if known := p.replication.primary.Load(); known != nil && time.Since(known.askedAt) < primaryMaxAge {
		return known.id, nil
	}
	askedAt := time.Now()
	id, hasReplicas, err := p.dialect.AskPrimary(ctx, conn)
	if err != nil {
		return "", err
	}
	if hasReplicas {
		p.replication.exists.Store(true)
	}
	p.replication.primary.Store(&primary{id, askedAt})
	return id, nil
}

// Confirm returns once the synchronous replicas, if there are any, have all that the connection has written or read.
func (c Conn) Confirm(ctx context.Context) error {
	p := c.pool
	if !p.replication.exists.Load() {
		return nil
	}
	err := p.dialect.AwaitReplicas(ctx, c.Conn, c.primary)
	if errors.Is(err, dialect.ErrOtherPrimary) {
		p.replication.primary.Store(nil)
	}
	p.replication.isAway.Store(err != nil)
	if err != nil {
		// The cause is only text. Otherwise it could pass for a reason to send again what has taken effect.
		return fmt.Errorf("%w: %s", errNotConfirmed, err.Error())
	}
	return nil
}
