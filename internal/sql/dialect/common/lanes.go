package common

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// A lane is a range of the index (job, due), in which a name's rows are in the order in which they are due.
// The table of entries has two, as record.HeadStart says, and that of messages has one.
type lane struct {
	table  string
	orphan string // whether a row is marked
	lead   int64  // is taken off the time that a row stores
	// Its rows store a time from start on, and before end.
	start, end string
}

var (
	headStart = record.HeadStart.Milliseconds()
	halfway   = fmt.Sprint("{now} - ", headStart/2)

	firstLane   = lane{"{due}", "stray", headStart, "-" + never, halfway}
	secondLane  = lane{"{due}", "stray", 0, halfway, never}
	messageLane = lane{"{inbox}", "0", 0, "-" + never, never}
)

// never is later than any stored time.
const never = "4000000000000000000"

// DueAt is when an entry is due, given the time that it stores.
func DueAt(stored string) string {
	return fmt.Sprintf("CASE WHEN %s < %s THEN %[1]s + %[3]d ELSE %[1]s END", stored, halfway, headStart)
}

// EarlierDue is whichever of two stored times makes an entry due earlier.
func EarlierDue(old, next string) string {
	return "CASE WHEN " + DueAt(next) + " < " + DueAt(old) + " THEN " + next + " ELSE " + old + " END"
}

// due is the rows that are due, of the name that is its parameter.
func (l lane) due() string {
	return fmt.Sprint(" FROM ", l.table, " WHERE job = ? AND due >= ", l.start, " AND due <= {now} - ", l.lead)
}

// from is a name's rows from some time on. It has one lower bound, since SQLite would scan from either of two.
func (l lane) from() string {
	return " FROM " + l.table + " WHERE job = ? AND due >= CASE WHEN ? > " + l.start + " THEN ? ELSE " + l.start + " END"
}

func (l lane) fromArgs(name string, from int64) []any {
	stored := max(from, 0) - l.lead
	return []any{[]byte(name), stored, stored}
}

// Union joins selects that each have an order and a limit. It makes no table of their rows, which MariaDB would put on the disk.
func Union(selects []string) string { return "(" + strings.Join(selects, ") UNION ALL (") + ")" }

// Due implements dialect.Jobs.
func (t *Tables) Due(db dialect.DB, spans []dialect.Span) (found [][]dialect.DueRow, now int64, err error) {
	type row struct {
		dialect.DueRow
		span int
	}
	var selects []string
	var args []any
	for i, span := range spans {
		l := []lane{dialect.FirstLane: firstLane, dialect.SecondLane: secondLane, dialect.MessageLane: messageLane}[span.Lane]
		selects = append(selects, fmt.Sprint("SELECT ", i, ", id, name, ", l.orphan, ", due + ", l.lead, " AS due_at", l.from(), " AND due <= {now} - ", l.lead, " ORDER BY due LIMIT ?"))
		args = append(append(args, l.fromArgs(span.Job, span.From)...), span.Count)
	}
	statement := t.Render(t.Union(append(selects, "SELECT -1, '', '', 0, {now}")))
	rows, err := Query(db, dialect.Reads, statement, args, func(r *row) []any { return []any{&r.span, &r.Key, &r.Name, &r.Orphan, &r.At} })
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(a.At, b.At) })
	found = make([][]dialect.DueRow, len(spans))
	for _, r := range rows {
		if r.span < 0 {
			now = r.At
		} else {
			found[r.span] = append(found[r.span], r.DueRow)
		}
	}
	return found, now, err
}

// Backlogs implements dialect.Jobs.
func (t *Tables) Backlogs(db dialect.DB) ([]record.Backlog, error) {
	return t.backlogs(db, firstLane, secondLane)
}

// MessageBacklogs implements dialect.Inbox.
func (t *Tables) MessageBacklogs(db dialect.DB) ([]record.Backlog, error) {
	return t.backlogs(db, messageLane)
}

// backlogs takes the lanes of one table. It goes from name to name along the index.
func (t *Tables) backlogs(db dialect.DB, lanes ...lane) ([]record.Backlog, error) {
	nextName := t.Render("SELECT job FROM " + lanes[0].table + " WHERE job > ? ORDER BY job, due LIMIT 1")
	oldest := t.Render(t.Union(Map(lanes, func(l lane) string {
		count := fmt.Sprint("(SELECT count(*) FROM (SELECT 1", l.due(), " LIMIT ", record.MaxBacklog, ") c) AS n")
		return fmt.Sprint("SELECT name, {now} - due - ", l.lead, " AS late, ", count, l.due(), " ORDER BY due LIMIT 1")
	})))
	return dialect.Run(db, dialect.Reads, func(ctx context.Context, conn dialect.Conn) (parts []record.Backlog, err error) {
		for after := "\x00"; ; after = parts[len(parts)-1].Name {
			var b record.Backlog
			if err := Each(ctx, conn, nextName, []any{[]byte(after)}, func() {}, &b.Name); err != nil || b.Name == "" {
				return record.MergeBacklogs(parts), err
			}
			parts = append(parts, b)
			if err := Each(ctx, conn, oldest, slices.Repeat([]any{[]byte(b.Name)}, 2*len(lanes)), func() {
				b.Late *= time.Millisecond
				parts = append(parts, b)
			}, &b.Oldest, &b.Late, &b.Count); err != nil {
				return nil, err
			}
		}
	})
}

// Entries implements dialect.Jobs.
func (t *Tables) Entries(db dialect.DB, name string, from int64, n int) ([]record.Scheduled, error) {
	return t.entries(db, name, from, n, firstLane, secondLane)
}

// MessageEntries implements dialect.Inbox.
func (t *Tables) MessageEntries(db dialect.DB, name string, from int64, n int) ([]record.Scheduled, error) {
	return t.entries(db, name, from, n, messageLane)
}

func (t *Tables) entries(db dialect.DB, name string, from int64, n int, lanes ...lane) ([]record.Scheduled, error) {
	var args []any
	statement := t.Render(t.Union(Map(lanes, func(l lane) string {
		args = append(args, l.fromArgs(name, from)...)
		return fmt.Sprint("SELECT name, due + ", l.lead, " AS due_at, due + ", l.lead, " - {now}", l.from(), " AND due < ", l.end, " ORDER BY due LIMIT ", n)
	})))
	entries, err := Query(db, dialect.Reads, statement, args, func(e *record.Scheduled) []any { return []any{&e.ID, &e.At, &e.Wait} })
	for i := range entries {
		entries[i].Wait *= time.Millisecond
	}
	return record.MergeEntries(entries, n), err
}
