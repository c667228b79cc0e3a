package postgresql

import (
	"context"
	"database/sql"
	"errors"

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
	WHERE NOT reached AND set_config('client_min_messages', 'warning', true) <> '' AND (current_setting('synchronous_commit') NOT IN ('off', 'local') OR set_config('synchronous_commit', 'on', true) <> '')
	ON CONFLICT (id, part) DO UPDATE SET version = 0 WHERE false
)
SELECT ` + primaryStarted + `, coalesce($1::text, pg_current_wal_insert_lsn()::text), reached, hidden FROM replicas`

// AskPrimary takes synchronous_commit = local as the application's choice to wait for no replica.
func (*tables) AskPrimary(ctx context.Context, conn dialect.Conn) (id string, hasReplicas bool, err error) {
	const ask = "SELECT " + primaryStarted + ", " + standbyNames + " <> '' AND current_setting('synchronous_commit') <> 'local'"
	err = common.Each(ctx, conn, ask, nil, func() {}, &id, &hasReplicas)
	return id, hasReplicas, err
}

var errCannotTell = errors.New("this driver hides whether a wait for the replicas was cancelled; GRANT pg_read_all_stats to the store's role")

// AwaitReplicas commits until the replicas have one of those commits. A commit's success does not show that, since its wait
// may have been cancelled. The evidence is how far the replicas are or, for a role that may not see that, a commit without a warning.
func (t *tables) AwaitReplicas(ctx context.Context, conn *sql.Conn, primary string) error {
	var position sql.NullString // in the log, just before the first commit
	for listens := false; ; {
		var id string
		var reached, hidden, warned bool
		stop := func() {}
		if listens {
			if stop = onWarnings(conn, func() { warned = true }); stop == nil {
				return errCannotTell
			}
		}
		err := common.Each(ctx, conn, t.awaitText, []any{position}, func() {}, &id, &position, &reached, &hidden)
		stop()
		switch {
		case ctx.Err() != nil: // the driver has cancelled the wait
			return ctx.Err()
		case t.IsConflict(err):
			position = sql.NullString{}
		case err != nil:
			return err
		case id != primary:
			return dialect.ErrOtherPrimary
		case reached, listens && hidden && !warned:
			return nil
		}
		listens = hidden
	}
}
