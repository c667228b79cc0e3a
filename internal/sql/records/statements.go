package records

import (
	"strconv"
	"strings"
)

// statements are a table's SQL in its dialect. Times are the database's, in Unix milliseconds.
// No statement on one record names the column kind, lest the planner take its index for the primary key's.
type statements struct {
	dialect Dialect
	words   *strings.Replacer

	read, list, expired   string
	insert, insertLazily  string
	swap, swapAway        string
	end, endAway          string
	appendSave            string
	countSave, insertSave string
	lock, lockOwn         string
	markSchema            string

	// PostgreSQL saves a step's own row in one statement. In a SERIALIZABLE transaction it changes the record
	// with an upsert, because an UPDATE reads the index, and unrelated work would then conflict.
	save, saveByUpsert, endByUpsert string

	// See batcher. These are empty but on PostgreSQL.
	insertManyLazily, appendMany string

	outgrown, analyze string // see renewPlans
}

// newStatements takes durable, a condition that has a statement's commit wait for the disk if it otherwise would not.
func newStatements(d Dialect, table, durable string) *statements {
	now, ignore, orNothing := "CAST(unixepoch('subsec') * 1000 AS INTEGER)", "", " ON CONFLICT (id, part) DO NOTHING"
	appended := "unhex(hex(value) || hex(?))" // SQLite joins only text
	switch d {
	case PostgreSQL:
		now, appended = "(date_part('epoch', statement_timestamp()) * 1000)::bigint", "value || ?"
	case MySQL:
		appended = "CONCAT(value, ?)"
		now, ignore, orNothing = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)", "IGNORE ", ""
	}
	q := &statements{dialect: d, words: strings.NewReplacer("{table}", d.quote(table), "{now}", now)}
	const (
		into    = "INTO {table} (id, part, kind, name, owner, version, saves, expires, value) "
		set     = "SET kind = ?, owner = ?, version = ?, saves = 0, expires = {now} + ?, value = ?"
		byID    = " WHERE id = ? AND part = 0"
		byOwner = byID + " AND owner = ?"
		record  = "?, 0, ?, ?, ?, ?, 0, {now} + ?, ?"
		saved   = "?, ?, 2, ?, NULL, 0, 0, {now} + ?, ?"
	)
	q.read = q.render("SELECT part, version, saves, expires - {now}, value FROM {table}" + byID + " UNION ALL " +
		"SELECT p.part, 0, 0, p.expires - {now}, p.value FROM {table} r JOIN {table} p ON p.id = r.owner WHERE r.id = ? AND r.part = 0")
	q.list = q.render("SELECT name FROM {table} WHERE kind = 0 ORDER BY expires")
	q.expired = q.render("SELECT id, name FROM {table} WHERE kind = ? AND expires <= {now} ORDER BY expires LIMIT " + strconv.Itoa(sweepBatch))
	q.insert = q.render("INSERT " + ignore + into + "VALUES (" + record + ")" + orNothing)
	q.insertLazily = q.insert
	q.swap = q.render("UPDATE {table} " + set + byID + " AND version = ?" + durable)
	q.swapAway = q.render("DELETE FROM {table}" + byID + " AND version = ?")
	q.end = q.render("UPDATE {table} " + set + byOwner)
	q.endAway = q.render("DELETE FROM {table}" + byOwner)
	q.appendSave = q.render("UPDATE {table} SET version = version + 1, value = " + appended + byOwner + durable)
	q.countSave = q.render("UPDATE {table} SET version = version + 1, saves = saves + 1" + byOwner)
	q.insertSave = q.render("INSERT " + into + "VALUES (" + saved + ")")
	q.lock = q.render("UPDATE {table} SET version = version" + byID)
	q.lockOwn = q.render("UPDATE {table} SET version = version" + byOwner)
	q.markSchema = q.render("INSERT " + ignore + into + "VALUES (?, 0, 3, '', NULL, ?, 0, 0, '')" + orNothing)
	if d != PostgreSQL {
		return q
	}

	// ON CONFLICT alone would wait for a holder that is committing, and so let duplicates take the whole pool.
	const absent = "INSERT " + into + "SELECT " + record + " WHERE NOT EXISTS (SELECT FROM {table} WHERE id = $1 AND part = 0)"
	q.insert = q.render(absent + durable + orNothing)
	const lazily = " AND set_config('synchronous_commit', 'off', true) <> ''"
	q.insertLazily = q.render(absent + lazily + orNothing)

	// A batch must not wait for one caller's row. The inner SELECT hides its size, or each would be planned anew.
	const bytes, numbers, ofBatch = "?::text::bytea[]", "?::text::bigint[]", " FROM {table} r WHERE r.id = b.id AND r.part = 0"
	arrays := []string{bytes, "(SELECT " + numbers + ")", bytes, bytes, numbers, numbers, bytes}
	claims := "SELECT unnest(" + strings.Join(arrays, "), unnest(") + ") WHERE set_config('lock_timeout', '50ms', true) <> ''" + lazily
	q.insertManyLazily = q.render("INSERT " + into + "SELECT id, 0, kind, name, owner, version, 0, {now} + ttl, value FROM (" + claims + ") " +
		"b (id, kind, name, owner, version, ttl, value) WHERE (SELECT 1" + ofBatch + ") IS NULL" + orNothing + " RETURNING owner")
	q.appendMany = q.render("UPDATE {table} t SET version = version + 1, value = value || b.step FROM unnest(" + repeat(bytes, 3) + ") b (step, id, owner) " +
		"WHERE (t.owner = b.owner) IS TRUE AND t.ctid = (SELECT ctid" + ofBatch + " FOR NO KEY UPDATE SKIP LOCKED)" + durable + " RETURNING t.owner")

	q.save = q.render("WITH counted AS (UPDATE {table} SET version = version + 1, saves = saves + 1" + byOwner + durable + " RETURNING 1) " +
		"INSERT " + into + "SELECT " + saved + " FROM counted")
	// A version of -1 means that the record was gone. The transaction then rolls back.
	const upsert = "INSERT INTO {table} AS r VALUES (?, 0, 0, '', NULL, -1, 0, 0, '') ON CONFLICT (id, part) DO UPDATE "
	q.endByUpsert = q.render(upsert + set + " WHERE r.owner = ? RETURNING version")
	q.saveByUpsert = q.render("WITH counted AS (" + upsert + "SET version = r.version + 1, saves = r.saves + 1 WHERE r.owner = ? RETURNING version) " +
		"INSERT " + into + "SELECT " + saved + " FROM counted WHERE version >= 0")

	// From 100,000 rows on, every plan uses an index. Only the table's owner may analyze it.
	q.outgrown = q.render("SELECT reltuples < 100000 AND pg_stat_get_live_tuples(oid) > 4 * greatest(reltuples, 250) " +
		"AND pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = '{table}'::regclass")
	q.analyze = q.render("ANALYZE (SKIP_LOCKED) {table}")
	return q
}

// render fills in the table and the clock, and numbers the parameters if the dialect wants that.
func (q *statements) render(template string) string {
	text := q.words.Replace(template)
	if q.dialect != PostgreSQL {
		return text
	}
	var numbered strings.Builder
	for i, piece := range strings.Split(text, "?") {
		if i > 0 {
			numbered.WriteString("$" + strconv.Itoa(i))
		}
		numbered.WriteString(piece)
	}
	return numbered.String()
}

func repeat(item string, n int) string { return strings.Repeat(item+", ", n-1) + item }

// renew takes an owner, a name and a time to live for each of n leases.
func (q *statements) renew(n int) string {
	update := " ON CONFLICT (id, part) DO UPDATE SET expires = excluded.expires"
	if q.dialect == MySQL {
		update = " ON DUPLICATE KEY UPDATE expires = VALUES(expires)"
	}
	return q.render("INSERT INTO {table} VALUES " + repeat("(?, -1, 2, ?, NULL, 0, 0, {now} + ?, '')", n) + update)
}

func (q *statements) owners(n int) string {
	return q.render("SELECT owner FROM {table} WHERE part = 0 AND id IN (" + repeat("?", n) + ")")
}

func (q *statements) deleteParts(n int) string {
	return q.render("DELETE FROM {table} WHERE id IN (" + repeat("?", n) + ")")
}

func (q *statements) deleteExpired(n int) string {
	return q.render("DELETE FROM {table} WHERE part = 0 AND id IN (" + repeat("?", n) + ") AND owner IS NULL AND expires + 0 <= {now}")
}
