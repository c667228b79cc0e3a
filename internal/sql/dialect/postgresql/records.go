package postgresql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// tables is a dialect.Dialect.
type tables struct {
	*common.Tables
	*database

	insertLazily, insertStep                  string // of one
	insertSet, insertSetLazily                string
	updateSet, deleteSet, appendSet, renewSet string
	startSet, startSetYielding, awaitText     string
	inTx, inSerializableTx                    txStatements
	due                                       dueStatements
	inbox                                     inboxStatements
}

// setting is a condition that sets something for the statement's transaction, which saves a round trip.
func setting(name, value string) string {
	return " AND set_config('" + name + "', '" + value + "', true) <> ''"
}

var (
	lazily = setting("synchronous_commit", "off")
	// briefly is for a statement that cannot skip a locked row, and gives up instead.
	briefly = setting("lock_timeout", "50ms")
)

// durably overrides a server that commits lazily, where a crash could lose a claim whose work has happened.
func (d *database) durably() string {
	if d.lazy {
		return setting("synchronous_commit", "on")
	}
	return ""
}

// untilTimeout keeps a transaction whose COMMIT gets lost from locking its rows for good.
func (d *database) untilTimeout() string {
	return setting("idle_in_transaction_session_timeout", fmt.Sprint(min(dialect.Millis(d.timeout), 1<<31-1)))
}

// Use implements dialect.Database.
func (d *database) Use(table string) dialect.Dialect {
	g := common.StandardGrammar()
	g.Now, g.Appended, g.Lazily = "(date_part('epoch', statement_timestamp()) * 1000)::bigint", "value || ?", lazily
	g.Micros = "(date_part('epoch', statement_timestamp()) * 1000000)::bigint"
	g.Parameter = func(n int) string { return "$" + strconv.Itoa(n) }
	t := &tables{Tables: common.New(g, table), database: d}
	t.awaitText = t.Render(awaitTemplate)
	t.writeTxStatements()
	t.writeOneRecord()
	t.writeSets()
	t.writeDue()
	t.writeLocks()
	t.writeInbox()
	return t
}

// andInsertStep ends a statement that has counted a step in its record's row.
const andInsertStep = ") INSERT " + common.IntoTable + "SELECT " + common.StepRow + " FROM counted WHERE version >= 0"

func (t *tables) insertStepText(condition string) string {
	return t.Render("WITH counted AS (UPDATE {table} SET version = version + 1, saves = saves + 1" + common.ByOwner +
		condition + t.durably() + " RETURNING version" + andInsertStep)
}

func (t *tables) writeOneRecord() {
	// ON CONFLICT alone would wait for a holder that is committing, and so let duplicates take the whole pool.
	const absent = "INSERT " + common.IntoTable + "SELECT " + common.RecordRow + " WHERE NOT EXISTS (SELECT FROM {table} WHERE id = $1 AND part = 0)"
	t.One.Insert, t.insertLazily = t.Render(absent+t.durably()+t.OrNothing), t.Render(absent+lazily+t.OrNothing)
	t.One.UpdateByVersion += t.durably()
	t.One.Append += t.durably()
	t.insertStep = t.insertStepText("")
}

// Pieces of statements on sets. Each row is found by a subquery of its own, so that no plan reads a table that was small
// when the plan was made. IS TRUE keeps the planner from joining by a condition.
const (
	ofB = " FROM {table} r WHERE " + common.IsRowOfB
	// A ctid is unique only within a partition, so the key must match too.
	isAtCtid = "(t.id = b.id AND t.part = 0) IS TRUE AND t.ctid = "
	meetsB   = "(t.version = b.previous OR t.owner = b.holder) IS TRUE AND "
	unlocked = isAtCtid + "(SELECT ctid" + ofB + " FOR NO KEY UPDATE SKIP LOCKED)"
)

var starts = common.B[dialect.Job]{
	Columns: slices.Concat(common.Inserts.Columns, []string{"job", "wait", "stamp", "yields"}),
	Row: func(j dialect.Job) []any {
		var yields int64
		if j.Yields {
			yields = 1
		}
		return append(common.Inserts.Row(j.Row), []byte(j.Entry.Name), j.Entry.Wait.Milliseconds(), j.Entry.Version, yields)
	},
}

func (t *tables) writeSets() {
	durably := t.durably()
	t.Sets = common.RecordSets{Encode: t.encodeArrays, Read: t.ReadFrom(tableB(common.Lookups.Columns, "") + ", LATERAL (SELECT *" + ofB + " LIMIT 1) r")}

	insert := func(condition string) string { // ON CONFLICT alone would wait for a holder that is committing
		return t.Render("INSERT " + common.InsertFromB + tableB(common.Inserts.Columns, briefly+condition) +
			" WHERE (SELECT 1" + ofB + ") IS NULL" + t.OrNothing + " RETURNING version")
	}
	t.insertSet, t.insertSetLazily = insert(durably), insert(lazily)
	t.updateSet = t.Render("UPDATE {table} t" + common.SetFromB("") + " FROM " + unnestB(common.Updates.Columns) +
		" WHERE " + meetsB + unlocked + durably + " RETURNING b.version")
	t.deleteSet = t.Render("DELETE FROM {table} t USING " + unnestB(common.Conditions.Columns) +
		" WHERE " + meetsB + isAtCtid + "(SELECT ctid" + ofB + " FOR UPDATE SKIP LOCKED)" + durably + " RETURNING b.version")
	t.appendSet = t.Render("UPDATE {table} t SET version = version + 1, value = t.value || b.value FROM " + unnestB(common.Appends.Columns) +
		" WHERE (t.owner = b.holder) IS TRUE AND " + unlocked + durably + " RETURNING t.owner")
	t.renewSet = t.Render("INSERT INTO {table} SELECT owner, -1, 2, name, NULL, 0, 0, {now} + ttl, '' FROM " + unnestB(common.Leases.Columns) + t.OrExtend)
	start := func(condition string) string {
		return t.Render("WITH b AS (SELECT * FROM " + tableB(starts.Columns, briefly+durably) + condition + "), " +
			"stored AS (INSERT " + common.InsertFromB + "b" + t.OrNothing + " RETURNING version), " +
			"won AS (SELECT * FROM b WHERE version IN (SELECT version FROM stored)), " +
			"entered AS (INSERT INTO {due} SELECT id, job, name, {now} + wait, stamp, 0 FROM won" + t.OrReschedule + ") SELECT version FROM won")
	}
	t.startSet = start("") // it needs no table of messages
	t.startSetYielding = start(" WHERE yields = 0 OR (SELECT 1" + firstMessages("b.id", string(dialect.OutboxSlot), 1) + ") IS NULL")
}

// Peek implements dialect.Records. An insert looks for itself.
func (*tables) Peek(_ dialect.DB, lookups []dialect.Lookup) ([]*dialect.Snapshot, error) {
	return make([]*dialect.Snapshot, len(lookups)), nil
}

// Insert implements dialect.Records.
func (t *tables) Insert(db dialect.DB, rows []dialect.Row) ([]bool, error) {
	statement := t.insertSet
	switch row := rows[0]; {
	case len(rows) == 1 && !row.Lazy:
		return t.InsertOne(db, row)
	case len(rows) == 1 && row.BeginsTx && t.pipeline != nil && !t.serializable: // the work would inherit the level of the store's own
		return t.insertAndBegin(db, row)
	case len(rows) == 1:
		return common.WriteOne(db, t.insertLazily, common.InsertArgs(row)...)
	case !slices.ContainsFunc(rows, func(r dialect.Row) bool { return !r.Lazy }):
		statement = t.insertSetLazily
	}
	return unlessLocked(common.Written(givingUp{db}, statement, t.encodeArrays(common.Inserts.Rows(rows)), rows, common.RowVersion))
}

// Start implements dialect.Jobs.
func (t *tables) Start(db dialect.DB, jobs []dialect.Job) ([]bool, error) {
	version := func(j dialect.Job) int64 { return j.Row.Version }
	statement := t.startSet
	if slices.ContainsFunc(jobs, func(j dialect.Job) bool { return j.Yields }) {
		statement = t.startSetYielding
	}
	return unlessLocked(common.Written(givingUp{db}, statement, t.encodeArrays(starts.Rows(jobs)), jobs, version))
}

// givingUp is a DB that does not send a statement again if that has met a lock.
type givingUp struct{ dialect.DB }

func (db givingUp) Run(access dialect.Access, op dialect.Op) (any, error) {
	return db.DB.Run(access, func(ctx context.Context, conn dialect.Conn) (any, error) {
		result, err := op(ctx, conn)
		if sqlState(err) == lockNotAvailable {
			err = dialect.ErrLocked
		}
		return result, err
	})
}

func unlessLocked(written []bool, err error) ([]bool, error) {
	if errors.Is(err, dialect.ErrLocked) {
		err = nil
	}
	return written, err
}

// Update implements dialect.Records.
func (t *tables) Update(db dialect.DB, changes []dialect.Change) ([]bool, error) {
	if len(changes) == 1 && !changes[0].SkipLocked {
		return t.UpdateOne(db, changes[0])
	}
	return common.Written(db, t.updateSet, t.encodeArrays(common.Updates.Rows(changes)), changes, common.ChangeVersion)
}

// Delete implements dialect.Records.
func (t *tables) Delete(db dialect.DB, changes []dialect.Change) ([]bool, error) {
	if len(changes) == 1 {
		return t.DeleteOne(db, changes[0])
	}
	return common.Written(db, t.deleteSet, t.encodeArrays(common.Conditions.Rows(changes)), changes, common.ChangeVersion)
}

// Append implements dialect.Records.
func (t *tables) Append(db dialect.DB, steps []dialect.Step) ([]bool, error) {
	if len(steps) == 1 {
		return t.AppendOne(db, steps[0])
	}
	return common.Written(db, t.appendSet, t.encodeArrays(common.Appends.Rows(steps)), steps, common.StepOwner)
}

// InsertStep implements dialect.Records.
func (t *tables) InsertStep(db dialect.DB, step dialect.Step) (bool, error) {
	n, err := common.Exec(db, t.insertStep, common.StepArgs(step)...)
	return n > 0, err
}

// Renew implements dialect.Records.
func (t *tables) Renew(db dialect.DB, leases []dialect.Lease) (map[string]string, error) {
	return t.RenewWith(db, leases, func(rows [][]any) (string, []any) { return t.renewSet, t.encodeArrays(rows) })
}

// How a table outgrows its plans. From 100,000 rows or 1,000 pages on, its growth changes none.
const (
	hasMoreRows  = "reltuples < 100000 AND pg_stat_get_live_tuples(oid) > 4 * greatest(reltuples, 250)"
	hasMorePages = "relpages < 1000 AND pg_relation_size(oid) > 4 * 8192 * greatest(relpages, 2)::bigint"
)

// Analyze implements dialect.Upkeep. The tables of entries and messages may have few rows, and many pages of dead ones.
func (t *tables) Analyze(db dialect.DB) error {
	const either = "(" + hasMoreRows + " OR " + hasMorePages + ")"
	return errors.Join(analyzeIf(db, t.Table, hasMoreRows),
		analyzeIf(db, dialect.Suffixed(t.Table, dialect.DueSuffix), either), analyzeIf(db, dialect.Suffixed(t.Table, dialect.InboxSuffix), either))
}

// analyzeIf is for a small table that has grown fourfold. A prepared statement that was planned for a few
// rows would go on reading them all, through a rush, until autovacuum comes by. Only the table's owner may analyze it.
func analyzeIf(db dialect.DB, table, outgrown string) error {
	ask := "SELECT " + outgrown + " AND pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass($1)"
	_, err := db.Run(dialect.Writes, func(ctx context.Context, conn dialect.Conn) (any, error) {
		var needed bool
		if err := common.Each(ctx, conn, ask, []any{table}, func() {}, &needed); err != nil || !needed {
			return nil, err
		}
		return nil, common.ExecAll(ctx, conn, "ANALYZE (SKIP_LOCKED) "+table)
	})
	return err
}
