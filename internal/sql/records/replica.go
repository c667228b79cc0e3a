package records

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// PostgreSQL commits first, and then waits for its synchronous replicas. If a cancel, the end of the session or a restart
// cuts that wait short, everybody can read the commit, though a failover would lose it. After a cancel, the commit even
// reports success. Drivers cancel whenever a context ends, and so may an operator or any other program.
// Semi-synchronous replication is the same on MariaDB, and on MySQL after a restart.
//
// So on a primary with synchronous replicas, nothing that the store has written or read counts until it is confirmed:
// on the same connection, the store commits once more, and sees that the replicas have that commit. They replicate in
// order, so they then have all that came before it, whoever wrote it and however lazily.

// replicaRowID is the id of the rows that a confirmation writes. A session has one of
// replicaRows, most likely to itself, so that sessions wait for the replicas side by side.
const (
	replicaRowID = "replica"
	replicaRows  = "1024"
)

// replicator is the part of a dialect that knows of synchronous replicas.
type replicator interface {
	// askPrimary returns what tells this server from any that may take its place.
	askPrimary(ctx context.Context, conn querier) (id string, hasReplicas bool, err error)
	// awaitReplicas returns once they have all that the primary had committed. On another server it fails with errOtherPrimary.
	awaitReplicas(ctx context.Context, conn querier, q *statements, primary string) error
}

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

var (
	errNotConfirmed = errors.New("no synchronous replica has confirmed it")
	errOtherPrimary = errors.New("another server has taken the primary's place")
)

// primaryID seldom needs a statement. It also notes whether the primary has synchronous replicas.
func (s *Store) primaryID(ctx context.Context, conn querier) (string, error) {
	dialect, replicates := s.dialect.(replicator)
	if !replicates {
		return "", nil
	}
	if known := s.replication.primary.Load(); known != nil && time.Since(known.askedAt) < primaryMaxAge {
		return known.id, nil
	}
	askedAt := time.Now()
	id, hasReplicas, err := dialect.askPrimary(ctx, conn)
	if err != nil {
		return "", err
	}
	if hasReplicas {
		s.replication.exists.Store(true)
	}
	s.replication.primary.Store(&primary{id, askedAt})
	return id, nil
}

// confirm returns once the synchronous replicas, if there are any, have all that conn has written or read.
func (s *Store) confirm(ctx context.Context, conn connection) error {
	if !s.replication.exists.Load() {
		return nil
	}
	err := s.dialect.(replicator).awaitReplicas(ctx, s.own(conn), s.q, conn.primary)
	if errors.Is(err, errOtherPrimary) { // behind a pooler, a connection outlasts its server
		s.replication.primary.Store(nil)
	}
	s.replication.isAway.Store(err != nil)
	if err != nil {
		// The cause is only text. Otherwise it could pass for a reason to send again what has taken effect.
		return fmt.Errorf("%w: %s", errNotConfirmed, err.Error())
	}
	return nil
}
