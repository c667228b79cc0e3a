package records

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	// locksSuffix follows the table's name in that of the table of locks.
	locksSuffix = "_locks"
	// maxLockName is how much of a key is stored for people to read. Its row goes by a digest of all of it.
	maxLockName = 255
	// fenceRowID is the id of the row whose column expires has the last fence. As milliseconds, that never comes.
	fenceRowID = "fence"
)

var lockColumns = []string{"id", "name", "owner", "expires", "store", "wanted"}

// lockDialect is the part of a dialect that locks need.
type lockDialect interface {
	locksSchema(table string) []string
	lockStatements(q *statements) lockStatements
}

// lockStatement acts on any number of keys. Each has a row of values, which starts with its id.
type lockStatement struct {
	of        func(rows [][]any) (text string, args []any)
	otherRows int // that it changes besides the keys'
}

// lockStatements are the SQL of a table of locks. Those on keys say expires + 0, lest the planner take that column's index.
type lockStatements struct {
	look    lockStatement // of an id; it gives a lockRow
	insert  lockStatement // of an id, a name, an owner, a time to live and a store, unless there is a row
	swap    lockStatement // of an id, its owner, the next and a time to live, unless the row has expired
	release lockStatement // of an id and its owner
	purge   lockStatement // of an id, if the row has expired
	want    lockStatement // of an id

	releaseReturnsRows bool // as look does

	raiseFence, readFence string
	// insertRaisesFence is for a single writer. A holder inside a transaction could not wait for another write.
	insertRaisesFence bool

	expired           string
	outgrown, analyze string // as in statements
}

// Pieces of statements.
const (
	lockRowColumns = "id, owner, expires - {now}, store, wanted"
	fenceRow       = "?, '', '', {now} * 1000, 0, 0"
)

func createLocksTable(quoted, id, owner, name string) string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %s (
  id %s NOT NULL,
  name %s NOT NULL,
  owner %s NOT NULL,
  expires BIGINT NOT NULL,
  store BIGINT NOT NULL,
  wanted SMALLINT NOT NULL,
  PRIMARY KEY (id)`, quoted, id, name, owner)
}

func (s *Store) checkLocksTable(ctx context.Context, conn *sql.Conn) error {
	if err := s.checkFurtherTable(ctx, conn, "locks", locksSuffix, lockColumns, s.dialect.locksSchema); err != nil {
		return err
	}
	// Without its primary key the table would give a lock to everybody.
	q, id, rows := s.dialect.lockStatements(s.q), []byte(fenceRowID), 0
	_, err := conn.ExecContext(ctx, q.raiseFence, id)
	if err == nil {
		_, err = conn.ExecContext(ctx, q.raiseFence, id)
	}
	if err == nil {
		err = each(ctx, conn, q.readFence, []any{id}, func() { rows++ }, new(int64))
	}
	if err == nil && rows != 1 {
		err = fmt.Errorf("it takes %d rows with one id", rows)
	}
	if err != nil {
		return fmt.Errorf("locks need the table %s as sqlstore.Schema creates it, with the primary key id: %w", s.Table+locksSuffix, err)
	}
	return nil
}

// sharedLockStatements are those that need no dialect. They list their keys as parameters.
func sharedLockStatements(q *statements, orRaiseFence string) lockStatements {
	return lockStatements{
		look:       q.listing("SELECT " + lockRowColumns + " FROM {locks} WHERE id IN ({0})"),
		purge:      q.listing("DELETE FROM {locks} WHERE id IN ({0}) AND expires + 0 <= {now}"),
		want:       q.listing("UPDATE {locks} SET wanted = 1 WHERE id IN ({0})"),
		raiseFence: q.render("INSERT INTO {locks} AS f VALUES (" + fenceRow + ")" + orRaiseFence),
		readFence:  q.render("SELECT expires FROM {locks} WHERE id = ?"),
		expired:    q.render("SELECT id FROM {locks} WHERE expires <= {now} ORDER BY expires LIMIT " + strconv.Itoa(lockBatch)),
	}
}

var valuePlace = regexp.MustCompile(`\{\d\}`)

// listing makes a statement of a template in which {0} is the list of ids, and a higher number that value of the id at hand.
func (q *statements) listing(template string) lockStatement {
	template = q.render(template)
	return lockStatement{of: func(rows [][]any) (text string, args []any) {
		text = valuePlace.ReplaceAllStringFunc(template, func(place string) string {
			column := place[1] - '0'
			for _, row := range rows {
				if args = append(args, row[0]); column > 0 {
					args = append(args, row[column])
				}
			}
			if column == 0 {
				return repeat("?", len(rows))
			}
			return "CASE id" + strings.Repeat(" WHEN ? THEN ?", len(rows)) + " END"
		})
		return text, args
	}}
}

// withRows makes a statement that has values for each row, between two texts. Further arguments are the second text's.
func (q *statements) withRows(before, values, after string, further ...any) lockStatement {
	before, values, after = q.render(before), q.render(values), q.render(after)
	return lockStatement{of: func(rows [][]any) (text string, args []any) {
		for _, row := range rows {
			args = append(args, row...)
		}
		return before + repeat(values, len(rows)) + after, append(args, further...)
	}}
}

func (*mySQL) locksSchema(table string) []string {
	return []string{createLocksTable(quote(table, "`"), "VARBINARY(32)", "VARBINARY(64)", "VARBINARY(255)") + ",\n  INDEX expiry (expires)\n) ENGINE=InnoDB"}
}

func (*mySQL) lockStatements(q *statements) lockStatements {
	l := sharedLockStatements(q, "")
	l.insert = q.withRows("INSERT IGNORE INTO {locks} VALUES ", "(?, ?, ?, {now} + ?, ?, 0)", "")
	l.swap = q.listing("UPDATE {locks} SET owner = {2}, expires = {now} + {3} WHERE id IN ({0}) AND owner = {1} AND expires + 0 > {now}")
	l.release = q.listing("DELETE FROM {locks} WHERE id IN ({0}) AND owner = {1}")
	l.raiseFence = q.render("INSERT INTO {locks} VALUES (" + fenceRow + ") ON DUPLICATE KEY UPDATE expires = GREATEST(expires + 1, VALUES(expires))")
	return l
}

func (sqlite) locksSchema(table string) []string {
	return []string{createLocksTable(quote(table, `"`), "BLOB", "BLOB", "BLOB") + "\n)", createIndex(table+"_expiry", unqualified(table), "expires")}
}

func (sqlite) lockStatements(q *statements) lockStatements {
	const orRaise = " ON CONFLICT (id) DO UPDATE SET expires = max(f.expires + 1, excluded.expires)"
	l, id := sharedLockStatements(q, orRaise), []byte(fenceRowID)
	l.insert = q.withRows("INSERT INTO {locks} AS f SELECT column1, column2, column3, {now} + column4, column5, 0 FROM (VALUES ", "(?, ?, ?, ?, ?)",
		") UNION ALL SELECT "+fenceRow+" WHERE true"+orRaise+" WHERE f.id = ?", id, id)
	l.swap = q.withRows("UPDATE {locks} SET owner = column3, expires = {now} + column4 FROM (VALUES ", "(?, ?, ?, ?)",
		") WHERE id = column1 AND owner = column2 AND expires + 0 > {now}")
	l.release = q.withRows("DELETE FROM {locks} WHERE (id, owner) IN (SELECT * FROM (VALUES ", "(?, ?)", "))")
	l.insert.otherRows, l.insertRaisesFence = 1, true
	return l
}

func (*postgreSQL) locksSchema(table string) []string {
	return []string{createLocksTable(quote(table, `"`), "BYTEA", "BYTEA", "BYTEA") + "\n)", createIndex(unqualified(table)+"_expiry", table, "expires")}
}

// lockStatements passes arrays, so that a statement is planned once.
func (d *postgreSQL) lockStatements(q *statements) lockStatements {
	ofArrays := func(template string) lockStatement {
		text := q.render(template)
		return lockStatement{of: func(rows [][]any) (string, []any) { return text, d.encodeArrays(rows) }}
	}
	const bytes, numbers = bytesArray, numbersArray
	unnest := func(columns string, arrays ...string) string {
		return " unnest(" + strings.Join(arrays, ", ") + ") b (" + columns + ")"
	}
	// A release that a crash loses only keeps the key until its lease ends. The next claim takes it to the disk.
	lazily, durably := setting("synchronous_commit", "off"), ""
	if d.lazy {
		durably = setting("synchronous_commit", "on")
	}
	if d.serializable { // each statement then has a transaction round it, whose COMMIT may get lost
		untilTimeout := d.untilTimeout()
		lazily, durably = lazily+untilTimeout, durably+untilTimeout
	}
	// The test of length has the planner expect one key, and so look each up by its id. While the table is tiny it
	// may take rows in another order all the same, so one statement soon gives up where two could deadlock.
	ofKeys := func(settings string) string {
		return " WHERE t.id = b.id AND length(b.id) = 32 AND (SELECT true" + setting("lock_timeout", "50ms") + settings + ")"
	}

	l := sharedLockStatements(q, " ON CONFLICT (id) DO UPDATE SET expires = greatest(f.expires + 1, excluded.expires) WHERE true"+durably)
	l.look = ofArrays("SELECT r.* FROM" + unnest("id", bytes) + ", LATERAL (SELECT " + lockRowColumns + " FROM {locks} WHERE id = b.id LIMIT 1) r")
	l.insert = ofArrays("INSERT INTO {locks} SELECT id, name, owner, {now} + ttl, store, 0 FROM" +
		unnest("id, name, owner, ttl, store", bytes, bytes, bytes, numbers, numbers) + " WHERE (SELECT true" + durably + ") ON CONFLICT (id) DO NOTHING")
	l.swap = ofArrays("UPDATE {locks} t SET owner = b.successor, expires = {now} + b.ttl FROM" + unnest("id, owner, successor, ttl", bytes, bytes, bytes, numbers) +
		ofKeys(durably) + " AND t.owner = b.owner AND expires + 0 > {now}")
	l.release = ofArrays("DELETE FROM {locks} t USING" + unnest("id, owner", bytes, bytes) + ofKeys(lazily) +
		" AND t.owner = b.owner RETURNING t.id, t.owner, expires - {now}, store, wanted")
	l.purge = ofArrays("DELETE FROM {locks} t USING" + unnest("id", bytes) + ofKeys(lazily) + " AND expires + 0 <= {now}")
	l.want = ofArrays("UPDATE {locks} t SET wanted = 1 FROM" + unnest("id", bytes) + ofKeys(lazily))
	l.releaseReturnsRows = true

	// The table has few rows, but in a rush many pages of dead ones. Only its owner may analyze it.
	l.outgrown = "SELECT relpages < 1000 AND pg_relation_size(oid) > 4 * 8192 * greatest(relpages, 2)::bigint " +
		"AND pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass($1)"
	l.analyze = q.render("ANALYZE (SKIP_LOCKED) {locks}")
	return l
}
