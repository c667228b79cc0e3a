package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// semiSyncDefaultTimeout is after how many milliseconds a primary goes on without its replicas, unless it is told otherwise.
const semiSyncDefaultTimeout = 10_000

// AskPrimary counts semi-synchronous replicas only if their timeout has been raised. Otherwise they are as good as asynchronous.
// The variables are listed, since they exist only with a plugin, and are named after the master or after the source.
func (*tables) AskPrimary(ctx context.Context, conn dialect.Conn) (id string, hasReplicas bool, err error) {
	const ask = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('server_id', " +
		"'rpl_semi_sync_master_enabled', 'rpl_semi_sync_master_timeout', 'rpl_semi_sync_source_enabled', 'rpl_semi_sync_source_timeout')"
	var name, value string
	values := map[string]string{}
	err = common.Each(ctx, conn, ask, nil, func() { values[strings.Replace(name, "master", "source", 1)] = value }, &name, &value)
	timeout, _ := strconv.ParseUint(values["rpl_semi_sync_source_timeout"], 10, 64) // zero if it is absent
	return values["server_id"], values["rpl_semi_sync_source_enabled"] == "ON" && timeout > semiSyncDefaultTimeout, err
}

// AwaitReplicas commits twice in a row, since on MariaDB a commit whose wait is killed reports success.
func (t *tables) AwaitReplicas(ctx context.Context, conn *sql.Conn, primary string) error {
	for commits := 0; commits < 2; {
		switch written, err := common.Count(ctx, inlining{conn}, t.awaitText, []byte(primary)); {
		case ctx.Err() != nil, err != nil && !t.IsConflict(err):
			return cmp.Or(ctx.Err(), err)
		case written > 0:
			commits++
		case err == nil:
			return dialect.ErrOtherPrimary
		}
	}
	return nil
}

// awaitTemplate takes a server's id. Only a commit that has changed a row waits for the replicas.
const awaitTemplate = "INSERT " + common.IntoTable + "SELECT '" + common.ReplicaRow + "', 1 + CONNECTION_ID() % " + common.ReplicaRows + ", 3, '', NULL, 0, 0, 0, '' " +
	"FROM DUAL WHERE CAST(@@server_id AS BINARY) = ? ON DUPLICATE KEY UPDATE version = version + 1"
