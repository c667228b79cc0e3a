package records

import (
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/record/format"
)

// grammar is what the statements that all dialects share need to know of one.
type grammar struct {
	now      string // the database's time, in Unix milliseconds
	appended string // the column value, followed by a parameter
	// ignore goes after INSERT, and orNothing at its end, to skip a row that exists.
	ignore, orNothing string
	orExtend          string // goes at the end of an INSERT, to set expires in a row that exists
	orReschedule      string // as orExtend, for a job's entry
	latest            string // goes at the end of a SELECT that must see past its transaction's snapshot
	byKey             string // goes after a table, if a scan of a small one would wait for rows that others have locked
	lazily            string // goes at the end of a condition, if the write need not wait for the disk
	numbered          bool   // parameters are $1, $2 and so on
}

// statements are a table's SQL in its dialect.
// No statement on one record names the column kind, lest the planner take its index for the primary key's.
type statements struct {
	grammar
	table, dueTable string // quoted

	read, look, list, expired string
	insert, insertLazily      string
	swap, swapAway, endAway   string
	schedule                  string
	lock, markSchema          string

	alone, inTx, inSerializableTx ownersWrites
	bulk                          bulkStatements

	// These are empty where a dialect has no use for them. See batcher and renewPlans.
	insertManyLazily, appendMany, startMany, swapMany string
	outgrown, analyze                                 string
	awaitReplicas                                     string // see replica.go
}

// ownersWrites change a record if it is still its owner's.
type ownersWrites struct {
	end, appendSave string
	endOrFail       string // is end for a pipeline, and fails where that would change nothing
	// countSave counts a step in the record's row, and insertSave gives it a row of its own.
	// If insertSave is empty, countSave does both.
	countSave, insertSave string
}

// Pieces of statements.
const (
	intoTable    = "INTO {table} (id, part, kind, name, owner, version, saves, expires, value) "
	setRecord    = "SET kind = ?, owner = ?, version = ?, saves = 0, expires = {now} + ?, value = ?"
	byID         = " WHERE id = ? AND part = 0"
	byOwner      = byID + " AND owner = ?"
	recordRow    = "?, 0, ?, ?, ?, ?, 0, {now} + ?, ?"
	stepRow      = "?, ?, 2, ?, NULL, 0, 0, {now} + ?, ?"
	orReschedule = " ON CONFLICT (id) DO UPDATE SET job = excluded.job, version = excluded.version, stray = 0, " +
		"due = CASE WHEN excluded.due < {due}.due THEN excluded.due ELSE {due}.due END"
	swapRecord = "UPDATE {table} " + setRecord + byID + " AND version = ?"
)

func newStatements(g grammar, table string) *statements {
	q := &statements{grammar: g, table: table, dueTable: suffixed(table, dueSuffix)}
	read := func(value string) string {
		return "SELECT part, version, saves, expires - {now}, length(value), " + value + " FROM {table}" + byID + " UNION ALL " +
			"SELECT p.part, 0, 0, p.expires - {now}, 0, p.value FROM {table} r JOIN {table} p ON p.id = r.owner WHERE r.id = ? AND r.part = 0"
	}
	start := "CASE WHEN length(value) > " + strconv.Itoa(format.Large) + " THEN substr(value, 1, " + strconv.Itoa(format.StartSize) + ") ELSE value END"
	q.read, q.look = q.render(read("value")), q.render(read(start)+" AND p.part = -1")
	q.list = q.render("SELECT name FROM {table} WHERE kind = 0 ORDER BY expires")
	q.expired = q.render("SELECT id, name FROM {table} WHERE kind = ? AND expires <= {now} ORDER BY expires LIMIT " + strconv.Itoa(sweepBatch))
	q.insert = q.render("INSERT " + g.ignore + intoTable + "VALUES (" + recordRow + ")" + g.orNothing)
	q.insertLazily = q.insert
	q.swap = q.render(swapRecord)
	q.swapAway = q.render("DELETE FROM {table}" + byID + " AND version = ?")
	q.endAway = q.render("DELETE FROM {table}" + byOwner)
	q.lock = q.render("UPDATE {table} SET version = version" + byID)
	q.markSchema = q.render("INSERT " + g.ignore + intoTable + "VALUES (?, 0, 3, '', NULL, ?, 0, 0, '')" + g.orNothing)
	q.schedule = q.render("INSERT INTO {due} VALUES (?, ?, ?, {now} + ?, ?, 0)" + g.orReschedule)
	q.alone = ownersWrites{
		end:        q.render("UPDATE {table} " + setRecord + byOwner),
		appendSave: q.render("UPDATE {table} SET version = version + 1, value = " + g.appended + byOwner),
		countSave:  q.render("UPDATE {table} SET version = version + 1, saves = saves + 1" + byOwner),
		insertSave: q.render("INSERT " + intoTable + "VALUES (" + stepRow + ")"),
	}
	q.inTx = q.alone
	return q
}

// render numbers the parameters if the dialect wants that, and fills in the table and the clock.
func (q *statements) render(template string) string {
	if q.numbered {
		var numbered strings.Builder
		for i, piece := range strings.Split(template, "?") {
			if i > 0 {
				numbered.WriteString("$" + strconv.Itoa(i))
			}
			numbered.WriteString(piece)
		}
		template = numbered.String()
	}
	return strings.NewReplacer("{now}", q.now, "{table}", q.table, "{due}", q.dueTable, "{locks}", suffixed(q.table, locksSuffix)).Replace(template)
}

// suffixed takes a name that may end in a quotation mark.
func suffixed(table, suffix string) string {
	bare := strings.TrimRight(table, "\"`")
	return bare + suffix + table[len(bare):]
}

func repeat(item string, n int) string { return strings.Repeat(item+", ", n-1) + item }

// renew takes an owner, a name and a time to live for each of n leases.
func (q *statements) renew(n int) string {
	return q.render("INSERT INTO {table} VALUES " + repeat("(?, -1, 2, ?, NULL, 0, 0, {now} + ?, '')", n) + q.orExtend)
}

func (q *statements) owners(n int) string {
	return q.render("SELECT owner FROM {table} WHERE part = 0 AND id IN (" + repeat("?", n) + ")")
}

func (q *statements) deleteByKey(table string) string {
	if q.byKey == "" {
		return "DELETE FROM " + table
	}
	return "DELETE " + table + " FROM " + table + q.byKey
}

func (q *statements) deleteParts(n int) string {
	return q.render(q.deleteByKey("{table}") + " WHERE id IN (" + repeat("?", n) + ")")
}

func (q *statements) deleteExpired(n int) string {
	return q.render(q.deleteByKey("{table}") + " WHERE part = 0 AND id IN (" + repeat("?", n) + ") AND owner IS NULL AND expires + 0 <= {now}")
}
