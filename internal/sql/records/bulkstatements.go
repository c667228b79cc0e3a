package records

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
)

// bulkStatements each serve many records. Their first parameters make a table b, with a row for each
// record, so that their text does not depend on how many there are. They lock rows in the order of b.
type bulkStatements struct {
	// encode turns the rows of b, whose values are int64 and []byte, into parameters.
	encode func(rows [][]any) []any

	// These take idColumns. owned and remove take an owner too.
	read, owned, remove string
	// unlocked gives the ids whose rows no transaction has locked. It is empty if rows have no locks.
	unlocked string
	// These take insertColumns, and skip the rows that exist.
	insert, insertLazily string
	// These take replaceColumns and an owner. They change the rows that have that owner, or the previous version.
	replace, replaceInTx string
}

// The columns of b.
var (
	idColumns      = []string{"id"}
	insertColumns  = []string{"id", "kind", "name", "owner", "version", "ttl", "value"}
	replaceColumns = []string{"kind", "owner", "version", "ttl", "value", "id", "previous"}
)

// noVersion is one that no row has.
const noVersion = int64(-1)

func isNumber(column string) bool {
	return sqltext.IsOneOf(column, "kind", "version", "ttl", "previous")
}

func listOf(columns []string, item func(i int, column string) string) string {
	items := make([]string, len(columns))
	for i, column := range columns {
		items[i] = item(i, column)
	}
	return strings.Join(items, ", ")
}

// Pieces of statements, in which r is a record's row.
const (
	insertFromB = intoTable + "SELECT b.id, 0, b.kind, b.name, b.owner, b.version, 0, {now} + b.ttl, b.value FROM "
	isRowOfB    = "r.id = b.id AND r.part = 0"
	isReplaced  = "(r.version = b.previous OR r.owner = ?)"
	setFromB    = " SET @kind = b.kind, @owner = CASE WHEN length(b.owner) > 0 THEN b.owner END, " +
		"@version = b.version, @saves = 0, @expires = {now} + b.ttl, @value = b.value"
)

// isAtCtid goes before the ctid of b's row. A ctid is unique only within a partition, so the key must match too.
// IS TRUE keeps the planner from joining by that key.
const isAtCtid = "(t.id = b.id AND t.part = 0) IS TRUE AND t.ctid = "

// setWith returns setFromB, with a prefix before each column that it sets.
func setWith(prefix string) string { return strings.ReplaceAll(setFromB, "@", prefix) }

// bulkReads returns the statements that only read. rows joins the ids to their records' rows.
func bulkReads(q *statements, rows string, encode func([][]any) []any) bulkStatements {
	return bulkStatements{
		encode: encode,
		read: q.render("SELECT r.id, r.version, r.saves, r.expires - {now}, " +
			"coalesce((SELECT p.expires FROM {table} p WHERE p.id = r.owner AND p.part = -1), 0) - {now}, length(r.value), " +
			"CASE WHEN length(r.value) <= " + strconv.Itoa(format.Large) + " THEN r.value ELSE '' END FROM " + rows),
		owned: q.render("SELECT r.id FROM " + rows + " WHERE r.owner = ?"),
	}
}

// postgreSQLBulk takes conditions that set something for the statement's transaction.
//
// Each row is found by a subquery of its own, so that no plan reads a table that was small when the plan was made.
func postgreSQLBulk(q *statements, encode func([][]any) []any, lazily, durably, untilTimeout string) bulkStatements {
	table := func(columns []string, condition string) string {
		return "(SELECT " + listOf(columns, func(_ int, column string) string {
			if isNumber(column) {
				return "unnest(" + numbersArray + ") AS " + column
			}
			return "unnest(" + bytesArray + ") AS " + column
		}) + " WHERE true" + condition + ") b"
	}
	const ofB = " FROM {table} r WHERE " + isRowOfB
	ids := table(idColumns, "")
	m := bulkReads(q, ids+", LATERAL (SELECT *"+ofB+" LIMIT 1) r", encode)
	m.unlocked = q.render("SELECT r.id FROM " + ids + ", LATERAL (SELECT id" + ofB + " FOR NO KEY UPDATE SKIP LOCKED) r")
	m.remove = q.render("DELETE FROM {table} t USING " + table(idColumns, durably) + " WHERE " + isAtCtid + "(SELECT ctid" + ofB + " AND r.owner = ? FOR UPDATE)")

	insert := func(condition string) string { // ON CONFLICT alone would wait for a holder that is committing
		return q.render("INSERT " + insertFromB + table(insertColumns, condition) + " WHERE (SELECT 1" + ofB + ") IS NULL" + q.orNothing)
	}
	m.insert, m.insertLazily = insert(durably), insert(lazily)
	m.replace = q.render("UPDATE {table} t" + setWith("") + " FROM " + table(replaceColumns, durably) +
		" WHERE " + isAtCtid + "(SELECT ctid" + ofB + " AND " + isReplaced + " FOR NO KEY UPDATE)")

	// It is an upsert, as inSerializableTx is. A row that was gone comes back with saves of -1, and is not counted.
	m.replaceInTx = q.render("WITH ended AS (INSERT INTO {table} AS r SELECT b.id, 0, b.kind, '', NULL, b.version, -1, {now} + b.ttl, b.value FROM " +
		table(replaceColumns, untilTimeout) + " ON CONFLICT (id, part) DO UPDATE SET kind = excluded.kind, owner = NULL, version = excluded.version, " +
		"saves = 0, expires = excluded.expires, value = excluded.value WHERE r.owner = ? RETURNING saves) SELECT FROM ended WHERE saves = 0")
	return m
}

// mySQLBulk names the order of each join and its index, because a scan would lock the whole table.
//
// Its b has bytes in hex. A subquery cannot decode them, since MariaDB would give such a column no room.
func mySQLBulk(q *statements) bulkStatements {
	table := func(columns []string) string {
		return "JSON_TABLE(CONVERT(? USING utf8mb4), '$[*]' COLUMNS (" + listOf(columns, func(i int, column string) string {
			if isNumber(column) {
				return fmt.Sprintf("%s BIGINT PATH '$[%d]'", column, i)
			}
			return fmt.Sprintf("%s LONGTEXT PATH '$[%d]'", column, i)
		}) + ")) b"
	}
	decoding := strings.NewReplacer("b.id", "UNHEX(b.id)", "b.name", "UNHEX(b.name)", "b.owner", "UNHEX(b.owner)", "b.value", "UNHEX(b.value)").Replace
	join := decoding(" STRAIGHT_JOIN {table} r FORCE INDEX (PRIMARY) ON " + isRowOfB)
	rows := table(idColumns) + join
	m := bulkReads(q, rows, asJSON)
	m.unlocked = q.render(decoding("SELECT b.id FROM " + table(idColumns) + // MySQL takes no locking clause beside JSON_TABLE
		" WHERE (SELECT r.part FROM {table} r FORCE INDEX (PRIMARY) WHERE " + isRowOfB + " FOR UPDATE SKIP LOCKED) IS NOT NULL"))
	m.remove = q.render("DELETE r FROM " + rows + " WHERE r.owner = ?")
	m.insert = q.render("INSERT IGNORE " + decoding(insertFromB) + table(insertColumns))
	m.replace = q.render("UPDATE " + table(replaceColumns) + join + decoding(setWith("r.")) + " WHERE " + isReplaced)
	m.insertLazily, m.replaceInTx = m.insert, m.replace
	return m
}

func sqliteBulk(q *statements) bulkStatements {
	table := func(columns []string) string {
		return "(SELECT " + listOf(columns, func(i int, column string) string {
			if isNumber(column) {
				return fmt.Sprint("j.value ->> ", i, " AS ", column)
			}
			return fmt.Sprint("unhex(j.value ->> ", i, ") AS ", column)
		}) + " FROM json_each(?) j) b"
	}
	m := bulkReads(q, table(idColumns)+" CROSS JOIN {table} r ON "+isRowOfB, asJSON)
	m.remove = q.render("DELETE FROM {table} WHERE part = 0 AND id IN (SELECT id FROM " + table(idColumns) + ") AND owner = ?")
	m.insert = q.render("INSERT " + insertFromB + table(insertColumns) + " WHERE true" + q.orNothing)
	m.replace = q.render("UPDATE {table} AS r" + setWith("") + " FROM " + table(replaceColumns) + " WHERE " + isRowOfB + " AND " + isReplaced)
	m.insertLazily, m.replaceInTx = m.insert, m.replace
	return m
}

// asJSON gives one parameter: an array of rows, each an array, with bytes in hex.
func asJSON(rows [][]any) []any {
	var text []byte
	for _, row := range rows {
		text = append(text, ',')
		start := len(text)
		for _, value := range row {
			if number, ok := value.(int64); ok {
				text = strconv.AppendInt(append(text, ','), number, 10)
			} else {
				text = append(hex.AppendEncode(append(text, `,"`...), value.([]byte)), '"')
			}
		}
		text[start] = '['
		text = append(text, ']')
	}
	text[0] = '['
	return []any{string(append(text, ']'))}
}
