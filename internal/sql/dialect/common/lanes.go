package common

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// A lane is a range of the index (job, due), in which a name's rows are in the order in which they are due.
// The table of entries has two, as record.HeadStart says, and that of messages has one.
type lane struct {
	table string
	lead  int64 // is taken off the time that a row stores
	// Its rows store a time from start on, and before end.
	start, end string
}

var (
	headStart = record.HeadStart.Milliseconds()
	halfway   = fmt.Sprint("{now} - ", headStart/2)

	firstLane   = lane{"{due}", headStart, "-" + never, halfway}
	secondLane  = lane{"{due}", 0, halfway, never}
	messageLane = lane{"{inbox}", 0, "-" + never, never}
)

// never is later than any stored time.
const never = "4000000000000000000"

// dueAt is when an entry is due, given the time that it stores.
func dueAt(stored string) string {
	return fmt.Sprintf("CASE WHEN %s < %s THEN %[1]s + %[3]d ELSE %[1]s END", stored, halfway, headStart)
}

// EarlierDue is whichever of two stored times makes an entry due earlier.
func EarlierDue(old, next string) string {
	return "CASE WHEN " + dueAt(next) + " < " + dueAt(old) + " THEN " + next + " ELSE " + old + " END"
}

// due is the rows that are due, of the name that is its parameter.
func (l lane) due() string {
	return fmt.Sprint(" FROM ", l.table, " WHERE job = ? AND due >= ", l.start, " AND due <= {now} - ", l.lead)
}

// Union joins selects that each have an order and a limit. It makes no table of their rows, which MariaDB would put on the disk.
func Union(selects []string) string { return "(" + strings.Join(selects, ") UNION ALL (") + ")" }

// Due implements dialect.Jobs.
func (t *Tables) Due(db dialect.DB, wants []record.Want) (chosen []record.Due, err error) {
	type row struct {
		record.Due
		turn, at int64
	}
	var selects []string
	var args []any
	for _, want := range wants {
		for i, l := range []lane{firstLane, secondLane} {
			selects = append(selects, "SELECT job, name, stray, "+strconv.Itoa(i)+" AS lane, due"+l.due()+" ORDER BY due LIMIT ?")
			args = append(args, []byte(want.Name), want.Count)
		}
	}
	rows, err := Query(db, dialect.Reads, t.Render(t.Union(selects)), args, func(r *row) []any { return []any{&r.Name, &r.ID, &r.Orphan, &r.turn, &r.at} })
	for _, want := range wants {
		ofName := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.Name != want.Name })
		for i := 0; i < len(ofName) && want.RetriesFirst; i++ {
			ofName[i].turn *= -1
		}
		slices.SortStableFunc(ofName, func(a, b row) int { return cmp.Or(cmp.Compare(a.turn, b.turn), cmp.Compare(a.at, b.at)) })
		chosen = append(chosen, Map(ofName[:min(len(ofName), want.Count)], func(r row) record.Due { return r.Due })...)
	}
	return chosen, err
}

// DueMessages implements dialect.Inbox.
func (t *Tables) DueMessages(db dialect.DB, names []string, n int) ([]record.Message, error) {
	selects := slices.Repeat([]string{"SELECT id, job, name" + messageLane.due() + " ORDER BY due LIMIT ?"}, len(names))
	args := slices.Concat(Map(names, func(name string) []any { return []any{[]byte(name), n} })...)
	return Query(db, dialect.Reads, t.Render(t.Union(selects)), args, func(m *record.Message) []any { return []any{&m.Key, &m.Name, &m.ID} })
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
		stored := max(from, 0) - l.lead
		args = append(args, []byte(name), stored, stored)
		return fmt.Sprint("SELECT name, due + ", l.lead, " AS due_at, due + ", l.lead, " - {now} AS due_in FROM ", l.table,
			" WHERE job = ? AND due >= CASE WHEN ? > ", l.start, " THEN ? ELSE ", l.start, " END AND due < ", l.end, " ORDER BY due LIMIT ", n)
	})))
	entries, err := Query(db, dialect.Reads, statement, args, func(e *record.Scheduled) []any { return []any{&e.ID, &e.At, &e.Wait} })
	for i := range entries {
		entries[i].Wait *= time.Millisecond
	}
	return record.MergeEntries(entries, n), err
}
