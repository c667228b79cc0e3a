package records

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// PostgreSQL commits first, and then waits for its synchronous replicas. If a cancel, the end of the session or a restart
// cuts that wait short, everybody can read the commit, though a failover would lose it. After a cancel, the commit even
// reports success. Drivers cancel whenever a context ends, and so may an operator or any other program.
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
	started string // tells one server from another
	askedAt time.Time
}

var (
	errNotConfirmed = errors.New("no synchronous replica has confirmed it")
	errOtherPrimary = errors.New("another server has taken the primary's place")
)

// askPrimary returns when the primary started, or "" in a dialect that confirms nothing. It seldom needs a statement.
func (s *Store) askPrimary(ctx context.Context, conn querier) (started string, err error) {
	if s.q.askPrimary == "" {
		return "", nil
	}
	if known := s.replication.primary.Load(); known != nil && time.Since(known.askedAt) < primaryMaxAge {
		return known.started, nil
	}
	now, hasReplicas := &primary{askedAt: time.Now()}, false
	if err := each(ctx, conn, s.q.askPrimary, nil, func() {}, &now.started, &hasReplicas); err != nil {
		return "", err
	}
	if hasReplicas {
		s.replication.exists.Store(true)
	}
	s.replication.primary.Store(now)
	return now.started, nil
}

// confirm returns once the synchronous replicas, if there are any, have all that conn has written or read.
func (s *Store) confirm(ctx context.Context, conn connection) error {
	if !s.replication.exists.Load() {
		return nil
	}
	err := s.awaitReplicas(ctx, conn)
	s.replication.isAway.Store(err != nil)
	if err != nil {
		// The cause is only text. Otherwise it could pass for a reason to send again what has taken effect.
		return fmt.Errorf("%w: %s", errNotConfirmed, err.Error())
	}
	return nil
}

// awaitReplicas commits until the replicas have the first of those commits. A commit's success does not show that, since
// it may have been cancelled. For a role that may not see how far the replicas are, two successes in a row must do.
func (s *Store) awaitReplicas(ctx context.Context, conn connection) error {
	var position sql.NullString // in the log, just before the first commit
	for commits := 1; ; commits++ {
		var started string
		var reached, hidden bool
		err := each(ctx, conn, s.q.awaitReplicas, []any{position}, func() {}, &started, &position, &reached, &hidden)
		switch {
		case ctx.Err() != nil: // the driver has cancelled the wait
			return ctx.Err()
		case s.dialect.isConflict(err):
			commits, position = 0, sql.NullString{}
		case err != nil:
			return err
		case started != conn.primary: // behind a pooler, a connection outlasts its server
			s.replication.primary.Store(nil)
			return errOtherPrimary
		case reached, hidden && commits > 1:
			return nil
		}
	}
}

// Pieces of PostgreSQL's statements.
const (
	primaryStarted = "date_part('epoch', pg_postmaster_start_time())::numeric::text"
	standbyNames   = "current_setting('synchronous_standby_names')"
	// The names may start with a number, as in "ANY 2 (a, b, c)".
	replicasNeeded = "CASE " + standbyNames + " WHEN '' THEN 0 ELSE coalesce(substring(" + standbyNames + " FROM '([0-9]+)[[:space:]]*[(]')::int, 1) END"
	replicaRowID   = "replica"
)

// askPostgreSQL takes synchronous_commit = local as the application's choice to wait for no replica.
const askPostgreSQL = "SELECT " + primaryStarted + ", " + standbyNames + " <> '' AND current_setting('synchronous_commit') <> 'local'"

// awaitPostgreSQL takes a position in the log, or NULL. Unless enough replicas have reached that, it commits. Only a
// commit that has written waits for them, so it locks a row, which is written to the log and leaves nothing to vacuum.
// Each session has a row of its own, or nearly, so that sessions wait side by side.
//
// The state of a replica is NULL for a role without pg_read_all_stats. Neither count has a replica that is disconnected.
const awaitPostgreSQL = `WITH replicas AS (
	SELECT count(*) FILTER (WHERE sync_state IN ('sync', 'quorum') AND flush_lsn >= $1::text::pg_lsn) >= ` + replicasNeeded + ` AS reached,
		count(*) FILTER (WHERE sync_state IS NULL) >= ` + replicasNeeded + ` AS hidden
	FROM pg_stat_get_wal_senders()
), locked AS (
	INSERT ` + intoTable + `SELECT '` + replicaRowID + `', 1 + pg_backend_pid() % 1024, 3, '', NULL, 0, 0, 0, '' FROM replicas
	WHERE NOT reached AND (current_setting('synchronous_commit') NOT IN ('off', 'local') OR set_config('synchronous_commit', 'on', true) <> '')
	ON CONFLICT (id, part) DO UPDATE SET version = 0 WHERE false
)
SELECT ` + primaryStarted + `, coalesce($1::text, pg_current_wal_insert_lsn()::text), reached, hidden FROM replicas`
