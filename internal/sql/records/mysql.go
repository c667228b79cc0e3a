package records

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
)

// MySQL's codes.
const (
	changedSinceRead    = 1020
	incompleteRollback  = 1196
	lockTimeout         = 1205
	deadlock            = 1213
	noSuchSavepoint     = 1305
	readOnlyTransaction = 1792
)

// statementOverhead is more than a statement takes besides its record's value.
const statementOverhead = 8 << 10

type mySQL struct {
	database string // the pool's, quoted; empty if it names none
	// The session's settings while its transaction is about to commit, and afterwards.
	untilTimeout, asBefore string
	lockSeconds            int // how long a session waits for a row
	timeout                time.Duration
}

func (*mySQL) isConflict(err error) bool {
	return slices.Contains([]int64{changedSinceRead, lockTimeout, deadlock}, numberIn(err, "Number"))
}

func backquote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func (d *mySQL) inspect(ctx context.Context, conn *sql.Conn, config Config) (on server, err error) {
	var readOnly, autocommit, flush string
	var database sql.NullString
	var idleSeconds int
	err = conn.QueryRowContext(ctx, "SELECT @@read_only, @@autocommit, @@innodb_flush_log_at_trx_commit, @@max_allowed_packet, "+
		"LEAST(@@max_connections, IF(@@max_user_connections > 0, @@max_user_connections, @@max_connections)), @@wait_timeout, "+
		"@@innodb_lock_wait_timeout, DATABASE()").
		Scan(&readOnly, &autocommit, &flush, &on.maxValue, &on.connections, &idleSeconds, &d.lockSeconds, &database)
	on.quoteMark, on.inlines, on.claimMany, d.timeout = "`", true, d.claimMany, config.Timeout
	on.maxValue = on.maxValue/2 - statementOverhead // a client that interpolates may escape every byte
	switch {
	case err != nil:
		return on, err
	case !sqltext.IsOneOf(readOnly, "0", "OFF"):
		return on, errReadOnly
	case sqltext.IsOneOf(autocommit, "0", "OFF"):
		return on, errors.New("autocommit is off, so claims would never commit; turn it on for this pool")
	case flush == "0":
		config.Log(report.Once, slog.LevelWarn, "innodb_flush_log_at_trx_commit is 0, so a crash can lose records, and work outside InTx can then run twice")
	}
	if database.Valid {
		d.database = backquote(database.String)
	}
	d.untilTimeout = fmt.Sprint("SET wait_timeout = ", (millis(config.Timeout)+999)/1000)
	d.asBefore = fmt.Sprint("SET autocommit = 1, wait_timeout = ", idleSeconds)
	return on, nil
}

func (*mySQL) schema(table string) []string {
	return []string{createTable(quote(table, "`"), "VARBINARY(32)", "BLOB", "LONGBLOB") + ",\n  INDEX expiry (kind, expires)\n) ENGINE=InnoDB"}
}

func (*mySQL) dueSchema(table string) []string {
	return []string{createDueTable(quote(table, "`"), "VARBINARY(32)", "VARBINARY(100)", "BLOB") + ",\n  INDEX ordered (job, due)\n) ENGINE=InnoDB"}
}

func (*mySQL) locate(ctx context.Context, _ *sql.DB, conn *sql.Conn, table string) (string, error) {
	var definition, database, engine string
	if err := conn.QueryRowContext(ctx, "SHOW CREATE TABLE "+quote(table, "`")).Scan(new(string), &definition); err != nil {
		return "", err
	}
	if !strings.Contains(strings.NewReplacer("`", "", `"`, "").Replace(definition), "PRIMARY KEY (id,part)") {
		return "", fmt.Errorf("the table %s has another shape, without the primary key (id, part)", table)
	}
	bare := unqualified(table)
	err := conn.QueryRowContext(ctx, "SELECT table_schema, engine FROM information_schema.tables "+
		"WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ?", table[:max(len(table)-len(bare)-1, 0)], bare).Scan(&database, &engine)
	if err == nil && engine != "InnoDB" {
		err = fmt.Errorf("the table %s is %s, which has no transactions that last; make it InnoDB", table, engine)
	}
	return backquote(database) + "." + backquote(bare), err
}

func (*mySQL) statements(table string) *statements {
	q := newStatements(grammar{
		now: "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)", appended: "CONCAT(value, ?)",
		ignore: "IGNORE ", orExtend: " ON DUPLICATE KEY UPDATE expires = VALUES(expires)",
		orReschedule: " ON DUPLICATE KEY UPDATE job = VALUES(job), due = LEAST(due, VALUES(due)), version = VALUES(version), stray = 0",
		byKey:        " FORCE INDEX (PRIMARY)",
		latest:       " LOCK IN SHARE MODE", // as an insert that was ignored has: rivals who each wanted more would deadlock
	}, table)
	q.bulk = mySQLBulk(q)
	q.awaitReplicas = q.render(awaitMySQL)
	return q
}

// claimMany looks first, as a lone claim does, so that it waits for no holder that is committing.
// If a lock holds it up all the same, it gives up after a second, and each caller goes on alone.
func (d *mySQL) claimMany(ctx context.Context, conn querier, q *statements, batch []*batched) (owners []string, err error) {
	var ids, rows []any
	for _, w := range batch {
		ids = append(ids, w.claim.id)
	}
	var id, owner string
	held := map[string]string{}
	look := func() error {
		return each(ctx, conn, q.render("SELECT id, COALESCE(owner, '') FROM {table} WHERE part = 0 AND id IN ("+repeat("?", len(ids))+")"), ids,
			func() { held[id] = owner }, &id, &owner)
	}
	if err := look(); err != nil {
		return nil, err
	}
	for _, w := range batch {
		if _, taken := held[string(w.claim.id)]; !taken {
			rows, owners = append(rows, w.args...), append(owners, w.claim.record.Owner)
		}
	}
	if len(owners) > 0 {
		inserted, err := d.unlessLocked(ctx, conn, q.render("INSERT IGNORE "+intoTable+"VALUES "+repeat("("+recordRow+")", len(owners))), rows)
		if err != nil || int(inserted) == len(owners) {
			return owners, err
		}
		if err := look(); err != nil {
			return nil, err
		}
	}
	return slices.Collect(maps.Values(held)), nil
}

// unlessLocked returns how many rows a statement has changed: none, if it has met a lock that lasts.
func (d *mySQL) unlessLocked(ctx context.Context, conn querier, statement string, args []any) (int64, error) {
	const setWait = "SET innodb_lock_wait_timeout = "
	if err := execAll(ctx, conn, setWait+"1"); err != nil {
		return 0, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), d.timeout)
		defer cancel()
		_ = execAll(ctx, conn, fmt.Sprint(setWait, d.lockSeconds)) // it fails only with the connection
	}()
	result, err := conn.ExecContext(ctx, statement, args...)
	switch {
	case d.isConflict(err):
		return 0, nil
	case err != nil:
		return 0, err
	}
	return result.RowsAffected()
}
