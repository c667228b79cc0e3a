package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// tables is a dialect.Dialect.
type tables struct {
	*common.Tables
	*database
	updates, deletes, appends setWrite
	awaitText                 string
}

// setWrite is a write to a set. MySQL's UPDATE neither skips locked rows nor returns any, so it takes three statements.
// Each takes the same table b. They name the order of each join and its index, because a scan would lock the whole table.
type setWrite struct {
	probe  string // gives the keys of the rows that meet their conditions, and that no transaction has locked
	write  string
	verify string // gives the keys of the rows that show the write
}

// decode is for a piece of a statement on b, which has bytes in hex.
// A subquery cannot decode them, since MariaDB would give such a column no room.
var decode = strings.NewReplacer("b.id", "UNHEX(b.id)", "b.name", "UNHEX(b.name)", "b.owner", "UNHEX(b.owner)",
	"b.holder", "UNHEX(b.holder)", "b.value", "UNHEX(b.value)").Replace

func tableB(columns []string) string {
	return "JSON_TABLE(CONVERT(? USING utf8mb4), '$[*]' COLUMNS (" + common.ListColumns(columns, func(i int, column string, isNumber bool) string {
		if isNumber {
			return fmt.Sprintf("%s BIGINT PATH '$[%d]'", column, i)
		}
		return fmt.Sprintf("%s LONGTEXT PATH '$[%d]'", column, i)
	}) + ")) b"
}

// Use implements dialect.Database.
func (d *database) Use(table string) dialect.Dialect {
	const byKey = " FORCE INDEX (PRIMARY)"
	const micros = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
	t := &tables{database: d, Tables: common.New(common.Grammar{
		Now: "(" + micros + " DIV 1000)", Micros: micros, Appended: "CONCAT(value, ?)",
		Parameter: func(int) string { return "?" },
		Ignore:    "IGNORE ", OrExtend: " ON DUPLICATE KEY UPDATE expires = VALUES(expires)",
		OrReschedule: " ON DUPLICATE KEY UPDATE job = VALUES(job), due = " + common.EarlierDue("due", "VALUES(due)") + ", version = VALUES(version), stray = 0",
		Latest:       " LOCK IN SHARE MODE", // as an insert that was ignored has: rivals who each wanted more would deadlock
		Union:        common.Union,
		ByKey:        byKey,
		DeleteByKey:  func(table string) string { return "DELETE " + table + " FROM " + table + byKey },
	}, table)}
	t.writeSets()
	t.awaitText = t.Render(awaitTemplate)

	t.Locks.Insert = t.WithRows("INSERT IGNORE INTO {locks} VALUES ", "(?, ?, ?, {now} + ?, ?, 0)", "")
	t.Locks.Swap = t.Listing("UPDATE {locks} SET owner = {2}, expires = {now} + {3} WHERE id IN ({0}) AND owner = {1} AND expires + 0 > {now}")
	t.Locks.Release = t.Listing("DELETE FROM {locks} WHERE id IN ({0}) AND owner = {1}")
	t.Locks.RaiseFence = t.Render("INSERT INTO {locks} VALUES (" + common.FenceRow + ") ON DUPLICATE KEY UPDATE expires = GREATEST(expires + 1, VALUES(expires))")
	if !d.takesSets {
		return oldServer{t}
	}
	return t
}

func (t *tables) writeSets() {
	rows := func(columns []string) string {
		return tableB(columns) + " STRAIGHT_JOIN {table} r FORCE INDEX (PRIMARY) ON " + common.IsRowOfB
	}
	render := func(template string) string { return t.Render(decode(template)) }
	probe := func(key string, columns []string, condition string) string { // MySQL takes no locking clause beside JSON_TABLE
		return render("SELECT " + key + " FROM " + tableB(columns) + " WHERE (SELECT r.part FROM {table} r FORCE INDEX (PRIMARY) WHERE " +
			common.IsRowOfB + " AND " + condition + " FOR UPDATE SKIP LOCKED) IS NOT NULL")
	}
	conditions, appends := common.Conditions.Columns, common.Appends.Columns
	t.Sets = common.RecordSets{Encode: asJSON, Read: t.ReadFrom(decode(rows(common.Lookups.Columns)))}
	t.updates = setWrite{
		probe:  probe("b.version", conditions, common.MeetsB),
		write:  render("UPDATE " + rows(common.Updates.Columns) + common.SetFromB("r.") + " WHERE " + common.MeetsB),
		verify: render("SELECT b.version FROM " + rows(conditions) + " WHERE r.version = b.version"),
	}
	t.deletes = setWrite{
		probe:  t.updates.probe,
		write:  render("DELETE r FROM " + rows(conditions) + " WHERE " + common.MeetsB),
		verify: t.updates.verify, // it finds none, since a missing row does not show who has deleted it
	}
	t.appends = setWrite{
		probe:  probe("b.holder", appends, "r.owner = b.holder"),
		write:  render("UPDATE " + rows(appends) + " SET r.version = r.version + 1, r.value = CONCAT(r.value, b.value) WHERE r.owner = b.holder"),
		verify: render("SELECT r.owner FROM " + rows(appends) + " WHERE r.owner = b.holder AND RIGHT(r.value, LENGTH(b.value)) = b.value"),
	}
}

// asJSON gives bytes, which can be inlined.
func asJSON(rows [][]any) []any { return []any{common.AsJSON(rows)} }

// writeSet takes the table b of the probe and the verification, and that of the write.
func writeSet[T any, K comparable](db dialect.DB, w setWrite, conditions, values common.B[T], items []T, key func(T) K) ([]bool, error) {
	return dialect.Run(db, dialect.Writes, func(ctx context.Context, conn dialect.Conn) ([]bool, error) {
		db := dialect.On(ctx, conn)
		ready, err := common.Written(db, w.probe, asJSON(conditions.Rows(items)), items, key)
		chosen := common.Chosen(items, ready)
		if err != nil || len(chosen) == 0 {
			return ready, err
		}
		if n, err := common.Exec(db, w.write, asJSON(values.Rows(chosen))...); err != nil || n == len(chosen) {
			return ready, err
		}
		return common.Written(db, w.verify, asJSON(conditions.Rows(chosen)), items, key)
	})
}

// Peek implements dialect.Records.
func (t *tables) Peek(db dialect.DB, lookups []dialect.Lookup) ([]*dialect.Snapshot, error) {
	return t.Read(db, lookups)
}

// Insert implements dialect.Records. If a lock holds a set up, it gives up after a second.
func (t *tables) Insert(db dialect.DB, rows []dialect.Row) ([]bool, error) {
	if len(rows) == 1 {
		return t.InsertOne(db, rows[0])
	}
	insert := t.Render("INSERT IGNORE " + common.IntoTable + "VALUES " + common.Repeat("("+common.RecordRow+")", len(rows)))
	return dialect.Run(db, dialect.Writes, func(ctx context.Context, conn dialect.Conn) ([]bool, error) {
		n, err := t.unlessLocked(ctx, conn, insert, slices.Concat(common.Map(rows, common.InsertArgs)...))
		if err != nil || n == 0 || n == len(rows) {
			return slices.Repeat([]bool{n > 0}, len(rows)), err
		}
		verify := t.Render("SELECT version FROM {table} WHERE part = 0 AND id IN (" + common.Repeat("?", len(rows)) + ")")
		return common.Written(dialect.On(ctx, conn), verify, common.Map(rows, func(r dialect.Row) any { return r.ID }), rows, common.RowVersion)
	})
}

// unlessLocked returns how many rows a statement has changed: none, if it has met a lock that lasts.
func (d *database) unlessLocked(ctx context.Context, conn dialect.Conn, statement string, args []any) (int, error) {
	const setWait = "SET innodb_lock_wait_timeout = "
	if err := common.ExecAll(ctx, conn, setWait+"1"); err != nil {
		return 0, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), d.timeout)
		defer cancel()
		_ = common.ExecAll(ctx, conn, fmt.Sprint(setWait, d.lockSeconds)) // it fails only with the connection
	}()
	n, err := common.Count(ctx, conn, statement, args...)
	if d.IsConflict(err) {
		return 0, nil
	}
	return n, err
}

// Update implements dialect.Records.
func (t *tables) Update(db dialect.DB, changes []dialect.Change) ([]bool, error) {
	if len(changes) == 1 && !changes[0].SkipLocked {
		return t.UpdateOne(db, changes[0])
	}
	if len(changes) == 1 { // its value may be too large for JSON
		ready, err := common.Written(db, t.updates.probe, asJSON(common.Conditions.Rows(changes)), changes, common.ChangeVersion)
		if err != nil || !ready[0] {
			return ready, err
		}
		return t.UpdateOne(db, changes[0])
	}
	return writeSet(db, t.updates, common.Conditions, common.Updates, changes, common.ChangeVersion)
}

// Delete implements dialect.Records.
func (t *tables) Delete(db dialect.DB, changes []dialect.Change) ([]bool, error) {
	if len(changes) == 1 {
		return t.DeleteOne(db, changes[0])
	}
	return writeSet(db, t.deletes, common.Conditions, common.Conditions, changes, common.ChangeVersion)
}

// Append implements dialect.Records.
func (t *tables) Append(db dialect.DB, steps []dialect.Step) ([]bool, error) {
	if len(steps) == 1 {
		return t.AppendOne(db, steps[0])
	}
	return writeSet(db, t.appends, common.Appends, common.Appends, steps, common.StepOwner)
}

// Start implements dialect.Jobs.
func (t *tables) Start(db dialect.DB, jobs []dialect.Job) ([]bool, error) {
	return t.StartWith(db, jobs, t.Insert)
}
