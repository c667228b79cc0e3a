package postgresql

import (
	"context"
	"database/sql"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// Pieces of statements.
const (
	primaryStarted = "date_part('epoch', pg_postmaster_start_time())::numeric::text"
	standbyNames   = "current_setting('synchronous_standby_names')"
	// The names may start with a number, as in "ANY 2 (a, b, c)".
	replicasNeeded = "CASE " + standbyNames + " WHEN '' THEN 0 ELSE coalesce(substring(" + standbyNames + " FROM '([0-9]+)[[:space:]]*[(]')::int, 1) END"
)

// awaitTemplate takes a position in the log, or NULL. Unless enough replicas have reached that, it commits. Only a
// commit that has written waits for them, so it locks a row, which is written to the log and leaves nothing to vacuum.
//
// The state of a replica is NULL for a role without pg_read_all_stats. Neither count has a replica that is disconnected.
const awaitTemplate = `WITH replicas AS (
	SELECT count(*) FILTER (WHERE sync_state IN ('sync', 'quorum') AND flush_lsn >= $1::text::pg_lsn) >= ` + replicasNeeded + ` AS reached,
		count(*) FILTER (WHERE sync_state IS NULL) >= ` + replicasNeeded + ` AS hidden
	FROM pg_stat_get_wal_senders()
), locked AS (
	INSERT ` + common.IntoTable + `SELECT '` + common.ReplicaRow + `', 1 + pg_backend_pid() % ` + common.ReplicaRows + `, 3, '', NULL, 0, 0, 0, '' FROM replicas
	WHERE NOT reached AND (current_setting('synchronous_commit') NOT IN ('off', 'local') OR set_config('synchronous_commit', 'on', true) <> '')
	ON CONFLICT (id, part) DO UPDATE SET version = 0 WHERE false
)
SELECT ` + primaryStarted + `, coalesce($1::text, pg_current_wal_insert_lsn()::text), reached, hidden FROM replicas`

// AskPrimary takes synchronous_commit = local as the application's choice to wait for no replica.
func (*tables) AskPrimary(ctx context.Context, conn dialect.Conn) (id string, hasReplicas bool, err error) {
	const ask = "SELECT " + primaryStarted + ", " + standbyNames + " <> '' AND current_setting('synchronous_commit') <> 'local'"
	err = common.Each(ctx, conn, ask, nil, func() {}, &id, &hasReplicas)
	return id, hasReplicas, err
}

// AwaitReplicas commits until the replicas have the first of those commits. A commit's success does not show that, since
// it may have been cancelled. For a role that may not see how far the replicas are, two successes in a row must do.
func (t *tables) AwaitReplicas(ctx context.Context, conn dialect.Conn, primary string) error {
	var position sql.NullString // in the log, just before the first commit
	for commits := 1; ; commits++ {
		var id string
		var reached, hidden bool
		err := common.Each(ctx, conn, t.awaitText, []any{position}, func() {}, &id, &position, &reached, &hidden)
		switch {
		case ctx.Err() != nil: // the driver has cancelled the wait
			return ctx.Err()
		case t.IsConflict(err):
			commits, position = 0, sql.NullString{}
		case err != nil:
			return err
		case id != primary:
			return dialect.ErrOtherPrimary
		case reached, hidden && commits > 1:
			return nil
		}
	}
}
