package records

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
)

// PostgreSQL's codes.
const (
	abortedTransaction = "25P02"
	noSuchCursor       = "34000"
	noPrivilege        = "42501"
	undefinedObject    = "42704"
	lockNotAvailable   = "55P03"
)

// migrationLock is the key of an advisory lock.
const migrationLock int64 = 0x67696e6f6e6365

type postgreSQL struct {
	timeout      time.Duration
	encodeArrays func(rows [][]any) []any
	serializable bool   // the server's default is
	lazy         bool   // commits do not wait for the disk
	restoreRole  string // statements that give a session the rights that the store has
	// rolesChange is set once work has changed its role in a way that its text did not show.
	rolesChange atomic.Bool
}

// sqlState returns the code of an error of PostgreSQL's, or "".
func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if !errors.As(err, &coded) {
		return ""
	}
	return coded.SQLState()
}

func (*postgreSQL) isConflict(err error) bool {
	return sqltext.IsOneOf(sqlState(err), "40001", "40P01")
}

const poolerCure = "prepared statements get lost, as behind PgBouncer in transaction mode; " +
	"give pgx default_query_exec_mode=exec, or lib/pq binary_parameters=yes"

// withPoolerCure explains the errors of a statement that was prepared on another connection to the server.
func withPoolerCure(err error) error {
	if !sqltext.IsOneOf(sqlState(err), "26000", "42P05", "08P01") {
		return err
	}
	return fmt.Errorf("%s: %w", poolerCure, err)
}

func (d *postgreSQL) inspect(ctx context.Context, conn *sql.Conn, config Config) (server, error) {
	on := server{quoteMark: `"`, insertsFirst: true, lockSchema: []string{fmt.Sprint("SELECT pg_advisory_xact_lock(", migrationLock, ")")}}
	if d.encodeArrays, on.pipelines = asArrayTexts, isPgx(conn); on.pipelines {
		d.encodeArrays = asSlices
	}
	var readOnly bool
	err := conn.QueryRowContext(ctx, `SELECT current_setting('transaction_read_only') = 'on', current_setting('synchronous_commit') = 'off',
		current_setting('transaction_isolation') = 'serializable',
		least(current_setting('max_connections')::int, (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user),
			(SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database()))`).
		Scan(&readOnly, &d.lazy, &d.serializable, &on.connections)
	if readOnly {
		return on, errReadOnly
	}
	if d.serializable { // the store's reads would make unrelated work conflict
		on.ownIsolation = sql.LevelReadCommitted
	}
	if d.timeout = config.Timeout; err == nil {
		d.restoreRole, err = howToRestoreRole(ctx, conn)
	}
	return on, err
}

// howToRestoreRole names a user or role only if the pool has set one after logging in. Other connections may have another login.
func howToRestoreRole(ctx context.Context, conn *sql.Conn) (string, error) {
	var statements []string
	for _, setting := range []string{"session_authorization", "role"} {
		var statement string // set_config with NULL gives the login's own value, for this query alone
		err := conn.QueryRowContext(ctx, strings.ReplaceAll("SELECT CASE WHEN current_setting('$') = set_config('$', NULL, true) THEN 'RESET $' ELSE named END "+
			"FROM (SELECT format('SET $ = %L', current_setting('$')) AS named OFFSET 0) s", "$", setting)).Scan(&statement)
		if err != nil {
			return "", err
		}
		statements = append(statements, statement)
	}
	return strings.Join(statements, "; "), nil
}

func (*postgreSQL) schema(table string) []string {
	return []string{createTable(quote(table, `"`), "BYTEA", "BYTEA", "BYTEA") + "\n)", createIndex(unqualified(table)+"_expiry", table, "kind, expires")}
}

func (*postgreSQL) dueSchema(table string) []string {
	return []string{createDueTable(quote(table, `"`), "BYTEA", "BYTEA", "BYTEA") + "\n)", createIndex(unqualified(table)+"_order", table, "job, due")}
}

func (*postgreSQL) locate(ctx context.Context, db *sql.DB, conn *sql.Conn, table string) (name string, err error) {
	var logged bool
	var process int
	find := func() error {
		return conn.QueryRowContext(ctx, "SELECT format('%s.%I', relnamespace::regnamespace, relname), relpersistence = 'p', pg_backend_pid() "+
			"FROM pg_class WHERE oid = to_regclass($1)", quote(table, `"`)).Scan(&name, &logged, &process)
	}
	if err := find(); err != nil {
		return "", err
	}
	if !logged {
		return "", fmt.Errorf("the table %s is unlogged, which has no transactions that last; make it logged", table)
	}
	// A pooler gives this transaction the connection to the server that conn has just had, and conn another.
	other, err := db.BeginTx(ctx, nil)
	if err != nil {
		return "", err
	}
	defer func() { _ = other.Rollback() }()
	before := process
	if err := find(); err != nil || process == before || !isDriver(db, "lib/pq") {
		return name, err
	}
	// lib/pq prepares and executes in two round trips, between which others may get the connection.
	// With binary_parameters it takes one, and this byte is then no integer.
	if _, err := conn.ExecContext(ctx, "SELECT $1::int", []byte("1")); err == nil {
		return "", errors.New(poolerCure)
	}
	return name, nil
}

// setting is a condition that sets something for the statement's transaction, which saves a round trip.
func setting(name, value string) string {
	return " AND set_config('" + name + "', '" + value + "', true) <> ''"
}

// untilTimeout keeps a transaction whose COMMIT gets lost from locking its rows for good.
func (d *postgreSQL) untilTimeout() string {
	return setting("idle_in_transaction_session_timeout", fmt.Sprint(min(millis(d.timeout), 1<<31-1)))
}

func (d *postgreSQL) statements(table string) *statements {
	lazily, durably := setting("synchronous_commit", "off"), ""
	q := newStatements(grammar{
		now: "(date_part('epoch', statement_timestamp()) * 1000)::bigint", appended: "value || ?", numbered: true,
		orNothing: " ON CONFLICT (id, part) DO NOTHING", orExtend: " ON CONFLICT (id, part) DO UPDATE SET expires = excluded.expires",
		orReschedule: orReschedule, lazily: lazily,
	}, table)
	if d.lazy { // a crash could lose a claim whose work has happened
		durably = setting("synchronous_commit", "on")
	}

	// ON CONFLICT alone would wait for a holder that is committing, and so let duplicates take the whole pool.
	const absent = "INSERT " + intoTable + "SELECT " + recordRow + " WHERE NOT EXISTS (SELECT FROM {table} WHERE id = $1 AND part = 0)"
	q.insert, q.insertLazily = q.render(absent+durably+q.orNothing), q.render(absent+lazily+q.orNothing)
	q.swap += durably

	const andInsertStep = ") INSERT " + intoTable + "SELECT " + stepRow + " FROM counted WHERE version >= 0"
	updates := func(condition string) ownersWrites {
		return ownersWrites{
			end:        q.alone.end + condition,
			appendSave: q.alone.appendSave + condition + durably,
			countSave: q.render("WITH counted AS (UPDATE {table} SET version = version + 1, saves = saves + 1" + byOwner +
				condition + durably + " RETURNING version" + andInsertStep),
		}
	}
	untilTimeout := d.untilTimeout()
	q.alone, q.inTx = updates(""), updates(untilTimeout)
	const orFail = ") SELECT current_setting('another attempt has taken the record over') WHERE NOT EXISTS (SELECT FROM counted WHERE version >= 0)"
	q.inTx.endOrFail = "WITH counted AS (" + q.alone.end + " RETURNING version" + orFail

	// An UPDATE reads the index, and unrelated SERIALIZABLE work would then conflict. An upsert does not.
	// It gives the version -1 if the record was gone, and the transaction then rolls back.
	upsert := func(id, set, owner string) string {
		return "WITH counted AS (INSERT INTO {table} AS r VALUES (" + id + ", 0, 0, '', NULL, -1, 0, 0, '') ON CONFLICT (id, part) DO UPDATE " +
			set + " WHERE r.owner = " + owner + untilTimeout + " RETURNING version"
	}
	const andCount = ") SELECT 1 FROM counted WHERE version >= 0"
	q.inSerializableTx = ownersWrites{
		end:        q.render(upsert("$6", setRecord, "$7") + andCount),
		endOrFail:  q.render(upsert("$6", setRecord, "$7") + orFail),
		appendSave: q.render(upsert("$2", "SET version = r.version + 1, value = r.value || $1", "$3"+durably) + andCount),
		countSave:  q.render(upsert("?", "SET version = r.version + 1, saves = r.saves + 1", "?"+durably) + andInsertStep),
	}

	// A batch must not wait for one caller's row.
	const bytes, numbers, ofBatch = bytesArray, numbersArray, " FROM {table} r WHERE r.id = b.id AND r.part = 0"
	arrays := []string{bytes, numbers, bytes, bytes, numbers, numbers, bytes}
	claims := "SELECT unnest(" + strings.Join(arrays, "), unnest(") + ") WHERE true" + setting("lock_timeout", "50ms") + lazily
	q.insertManyLazily = q.render("INSERT " + intoTable + "SELECT id, 0, kind, name, owner, version, 0, {now} + ttl, value FROM (" + claims + ") " +
		"b (id, kind, name, owner, version, ttl, value) WHERE (SELECT 1" + ofBatch + ") IS NULL" + q.orNothing + " RETURNING owner")
	q.appendMany = q.render("UPDATE {table} t SET version = version + 1, value = value || b.step FROM unnest(" + repeat(bytes, 3) + ") b (step, id, owner) " +
		"WHERE (t.owner = b.owner) IS TRUE AND " + isAtCtid + "(SELECT ctid" + ofBatch + " FOR NO KEY UPDATE SKIP LOCKED)" + durably + " RETURNING t.owner")

	q.swapMany = q.render("UPDATE {table} t SET kind = b.kind, owner = nullif(b.owner, ''), version = b.version, saves = 0, expires = {now} + b.ttl, value = b.value " +
		"FROM unnest(" + strings.Join([]string{numbers, bytes, numbers, numbers, bytes, bytes, numbers, bytes}, ", ") + ") b (kind, owner, version, ttl, value, id, previous, caller) " +
		"WHERE (t.version = b.previous) IS TRUE AND " + isAtCtid + "(SELECT ctid" + ofBatch + " FOR NO KEY UPDATE SKIP LOCKED)" + durably + " RETURNING b.caller")
	jobs := "SELECT unnest(" + strings.Join([]string{bytes, numbers, bytes, numbers, numbers, bytes, bytes, numbers, numbers, bytes}, "), unnest(") +
		") WHERE true" + setting("lock_timeout", "50ms") + durably
	q.startMany = q.render("WITH b (id, kind, name, version, ttl, value, job, wait, stamp, caller) AS (" + jobs + "), " +
		"stored AS (INSERT " + intoTable + "SELECT id, 0, kind, name, NULL, version, 0, {now} + ttl, value FROM b" + q.orNothing + " RETURNING version), " +
		"won AS (SELECT * FROM b WHERE version IN (SELECT version FROM stored)), " +
		"entered AS (INSERT INTO {due} SELECT id, job, name, {now} + wait, stamp, 0 FROM won" + orReschedule + ") SELECT caller FROM won")

	q.bulk = postgreSQLBulk(q, d.encodeArrays, lazily, durably, untilTimeout)

	// From 100,000 rows on, every plan uses an index. Only the table's owner may analyze it.
	q.outgrown = "SELECT reltuples < 100000 AND pg_stat_get_live_tuples(oid) > 4 * greatest(reltuples, 250) " +
		"AND pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass($1)"
	q.analyze = q.render("ANALYZE (SKIP_LOCKED) {table}")
	q.awaitReplicas = q.render(awaitPostgreSQL)
	return q
}

// postgreSQLSession stops the work's COMMIT with a cursor. One that is declared WITH HOLD is read to its
// end at a commit, and this one fails then. It is gone after a rollback, which tells of that too.
// Most statements can do neither, so it is declared only before one that might.
type postgreSQLSession struct {
	*postgreSQL
	conn   *sql.Conn
	writes *ownersWrites

	hasCursor   bool
	mustAsk     bool // the transaction may have ended since the cursor was last seen
	mayHaveLeft bool // and statements that were sent with the one to end it may have committed
	mayHaveRole bool
}

func (d *postgreSQL) begin(ctx context.Context, conn connection, q *statements, level sql.IsolationLevel, _ marker) (session, error) {
	s, statement := &postgreSQLSession{postgreSQL: d, conn: conn.Conn, writes: &q.inTx}, "BEGIN"
	if level == sql.LevelSerializable || level == sql.LevelDefault && d.serializable {
		s.writes = &q.inSerializableTx
	}
	switch {
	case conn.inTx && level == sql.LevelDefault:
		return s, nil
	case conn.inTx:
		statement = "SET TRANSACTION"
	}
	if level != sql.LevelDefault {
		statement += " ISOLATION LEVEL " + level.String()
	}
	return s, execAll(ctx, conn, statement)
}

func (s *postgreSQLSession) allow(ctx context.Context, text string) error {
	s.mayHaveRole = s.mayHaveRole || sqltext.MayStartWith(text, "set", "reset") || strings.Contains(text, "set_config")
	// A cursor that was declared after a savepoint would not outlast a rollback to that. A driver can prepare a COMMIT to EXECUTE.
	mayEnd := sqltext.MayStartWith(text, "commit", "end", "rollback", "abort", "prepare", "close", "savepoint", "execute")
	var aborted bool
	switch {
	case mayEnd && !s.hasCursor:
		const declare = "DECLARE ginonce CURSOR WITH HOLD FOR SELECT current_setting('the work would end the transaction of InTx')"
		if err := execAll(ctx, s.conn, declare+"; SAVEPOINT ginonce"); err != nil {
			return err
		}
		s.hasCursor = true
	case s.mustAsk, mayEnd && sqltext.MaySplit(text):
		err := s.ask(ctx)
		if aborted = sqlState(err) == abortedTransaction; err != nil && !aborted { // a rollback to a savepoint mends that
			return err
		}
	}
	if !mayEnd {
		return nil
	}
	mayLeave := sqltext.MaySplit(text) && (aborted || sqltext.MayStartWith(text, "rollback", "abort", "close"))
	if mayLeave && dropsTheCursor(text, aborted) { // the rest of the text would commit, and after a crash nobody would know
		return errWouldEnd
	}
	s.mustAsk, s.mayHaveLeft = true, s.mayHaveLeft || mayLeave
	return nil
}

// dropsTheCursor reads text with either value of standard_conforming_strings. In a transaction that has failed, COMMIT is a rollback too.
func dropsTheCursor(text string, aborted bool) bool {
	for _, escapes := range []bool{false, true} {
		for w := range sqltext.Statements(text, sqltext.SkipInPostgreSQL(escapes)) {
			closes := w.Has(0, "close") && (len(w) == 1 || w.Has(1, "all", "ginonce")) // a name in quotes is no word
			if closes || w.RollsAllBack() || w.Has(0, "abort") || aborted && w.Has(0, "commit", "end", "prepare") {
				return true
			}
		}
	}
	return false
}

// ask fails unless the transaction is still the one that has the cursor.
func (s *postgreSQLSession) ask(ctx context.Context) error {
	err := execAll(ctx, s.conn, "MOVE 0 IN ginonce")
	if err == nil {
		s.mustAsk, s.mayHaveLeft = false, false
	}
	if sqlState(err) == noSuchCursor {
		return fmt.Errorf("%w, because a statement of the work's has ended it", errRolledBack)
	}
	return err
}

func (s *postgreSQLSession) refused(err error) error {
	if sqlState(err) == noPrivilege {
		s.rolesChange.Store(true)
	}
	return nil
}

func (s *postgreSQLSession) reclaim(ctx context.Context) (*ownersWrites, error) {
	var statements []string
	if s.mustAsk {
		if err := s.ask(ctx); err != nil {
			return nil, err
		}
	}
	if s.hasCursor {
		statements = append(statements, "CLOSE ginonce")
	}
	if s.mayHaveRole || s.rolesChange.Load() { // deferred triggers belong under the work's role
		statements = append(statements, "SET CONSTRAINTS ALL IMMEDIATE", s.restoreRole)
	}
	if statements == nil {
		return s.writes, nil
	}
	return s.writes, execAll(ctx, s.conn, strings.Join(statements, "; "))
}

func (s *postgreSQLSession) commit(ctx context.Context) error { return execAll(ctx, s.conn, "COMMIT") }

func (s *postgreSQLSession) rollback(ctx context.Context) error {
	// After a failure the cursor cannot be asked, but the savepoint shows as well that it is the same transaction.
	s.mayHaveLeft = s.mayHaveLeft && execAll(ctx, s.conn, "ROLLBACK TO ginonce") != nil
	return execAll(ctx, s.conn, "ROLLBACK")
}

func (s *postgreSQLSession) committedApart() bool { return s.mayHaveLeft }

func (*postgreSQLSession) reset(context.Context) error { return nil }
