package records

import (
	"cmp"
	"context"
	"database/sql"
	"strconv"
	"strings"
)

// Pieces of PostgreSQL's statements.
const (
	primaryStarted = "date_part('epoch', pg_postmaster_start_time())::numeric::text"
	standbyNames   = "current_setting('synchronous_standby_names')"
	// The names may start with a number, as in "ANY 2 (a, b, c)".
	replicasNeeded = "CASE " + standbyNames + " WHEN '' THEN 0 ELSE coalesce(substring(" + standbyNames + " FROM '([0-9]+)[[:space:]]*[(]')::int, 1) END"
)

// awaitPostgreSQL takes a position in the log, or NULL. Unless enough replicas have reached that, it commits. Only a
// commit that has written waits for them, so it locks a row, which is written to the log and leaves nothing to vacuum.
//
// The state of a replica is NULL for a role without pg_read_all_stats. Neither count has a replica that is disconnected.
const awaitPostgreSQL = `WITH replicas AS (
	SELECT count(*) FILTER (WHERE sync_state IN ('sync', 'quorum') AND flush_lsn >= $1::text::pg_lsn) >= ` + replicasNeeded + ` AS reached,
		count(*) FILTER (WHERE sync_state IS NULL) >= ` + replicasNeeded + ` AS hidden
	FROM pg_stat_get_wal_senders()
), locked AS (
	INSERT ` + intoTable + `SELECT '` + replicaRowID + `', 1 + pg_backend_pid() % ` + replicaRows + `, 3, '', NULL, 0, 0, 0, '' FROM replicas
	WHERE NOT reached AND (current_setting('synchronous_commit') NOT IN ('off', 'local') OR set_config('synchronous_commit', 'on', true) <> '')
	ON CONFLICT (id, part) DO UPDATE SET version = 0 WHERE false
)
SELECT ` + primaryStarted + `, coalesce($1::text, pg_current_wal_insert_lsn()::text), reached, hidden FROM replicas`

// askPrimary takes synchronous_commit = local as the application's choice to wait for no replica.
func (*postgreSQL) askPrimary(ctx context.Context, conn querier) (id string, hasReplicas bool, err error) {
	const ask = "SELECT " + primaryStarted + ", " + standbyNames + " <> '' AND current_setting('synchronous_commit') <> 'local'"
	err = each(ctx, conn, ask, nil, func() {}, &id, &hasReplicas)
	return id, hasReplicas, err
}

// awaitReplicas commits until the replicas have the first of those commits. A commit's success does not show that, since
// it may have been cancelled. For a role that may not see how far the replicas are, two successes in a row must do.
func (d *postgreSQL) awaitReplicas(ctx context.Context, conn querier, q *statements, primary string) error {
	var position sql.NullString // in the log, just before the first commit
	for commits := 1; ; commits++ {
		var id string
		var reached, hidden bool
		err := each(ctx, conn, q.awaitReplicas, []any{position}, func() {}, &id, &position, &reached, &hidden)
		switch {
		case ctx.Err() != nil: // the driver has cancelled the wait
			return ctx.Err()
		case d.isConflict(err):
			commits, position = 0, sql.NullString{}
		case err != nil:
			return err
		case id != primary:
			return errOtherPrimary
		case reached, hidden && commits > 1:
			return nil
		}
	}
}

// semiSyncDefaultTimeout is after how many milliseconds a primary goes on without its replicas, unless it is told otherwise.
const semiSyncDefaultTimeout = 10_000

// askPrimary counts semi-synchronous replicas only if their timeout has been raised. Otherwise they are as good as asynchronous.
// The variables are listed, since they exist only with a plugin, and are named after the master or after the source.
func (*mySQL) askPrimary(ctx context.Context, conn querier) (id string, hasReplicas bool, err error) {
	const ask = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('server_id', " +
		"'rpl_semi_sync_master_enabled', 'rpl_semi_sync_master_timeout', 'rpl_semi_sync_source_enabled', 'rpl_semi_sync_source_timeout')"
	var name, value string
	values := map[string]string{}
	err = each(ctx, conn, ask, nil, func() { values[strings.Replace(name, "master", "source", 1)] = value }, &name, &value)
	timeout, _ := strconv.ParseUint(values["rpl_semi_sync_source_timeout"], 10, 64) // zero if it is absent
	return values["server_id"], values["rpl_semi_sync_source_enabled"] == "ON" && timeout > semiSyncDefaultTimeout, err
}

// awaitReplicas commits twice in a row, since on MariaDB a commit whose wait is killed reports success.
func (d *mySQL) awaitReplicas(ctx context.Context, conn querier, q *statements, primary string) error {
	for commits := 0; commits < 2; {
		switch written, err := changed(ctx, conn, q.awaitReplicas, []byte(primary)); {
		case ctx.Err() != nil, err != nil && !d.isConflict(err):
			return cmp.Or(ctx.Err(), err)
		case written:
			commits++
		case err == nil:
			return errOtherPrimary
		}
	}
	return nil
}

// awaitMySQL takes a server's id. Only a commit that has changed a row waits for the replicas.
const awaitMySQL = "INSERT " + intoTable + "SELECT '" + replicaRowID + "', 1 + CONNECTION_ID() % " + replicaRows + ", 3, '', NULL, 0, 0, 0, '' " +
	"FROM DUAL WHERE CAST(@@server_id AS BINARY) = ? ON DUPLICATE KEY UPDATE version = version + 1"
