// Package common has the SQL that is the same in every database, and helps to run it.
//
// A database's package embeds Tables, which it makes from its Grammar. It then replaces the texts and the methods for
// which it needs other SQL, and adds those that no two databases share: the writes of sets, and the work's transaction.
//
// Texts are written with ? for a parameter, {now} and {micros} for the database's clock, and {table}, {due}, {locks} and {inbox} for the tables.
// No statement on one record names the column kind, lest the planner take its index for the primary key's.
package common

import (
	"context"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// Grammar is the words that the shared statements need of a database.
type Grammar struct {
	Now      string // the database's time, in Unix milliseconds
	Micros   string // the same in microseconds
	Appended string // the column value, followed by a parameter
	// Parameter writes the nth parameter of a statement, counted from 1.
	Parameter func(n int) string
	// Ignore goes after INSERT, and OrNothing at its end, to skip a row that exists.
	Ignore, OrNothing string
	OrExtend          string // goes at the end of an INSERT, to set expires in a row that exists
	OrReschedule      string // as OrExtend, for a job's entry
	// DeleteByKey starts a DELETE, and ByKey follows a table, so that it scans no small table and waits for no other row.
	DeleteByKey func(table string) string
	ByKey       string
	Latest      string                        // goes at the end of a SELECT that must see past its transaction's snapshot
	Union       func(selects []string) string // is as the function Union
	Lazily      string                        // goes at the end of a condition, if the write need not wait for the disk
}

// StandardGrammar is that of PostgreSQL and SQLite, as far as they agree.
func StandardGrammar() Grammar {
	return Grammar{
		Parameter:   func(int) string { return "?" },
		Union:       Union,
		DeleteByKey: func(table string) string { return "DELETE FROM " + table },
		OrNothing:   " ON CONFLICT (id, part) DO NOTHING",
		OrExtend:    " ON CONFLICT (id, part) DO UPDATE SET expires = excluded.expires",
		OrReschedule: " ON CONFLICT (id) DO UPDATE SET job = excluded.job, version = excluded.version, stray = 0, " +
			"due = " + EarlierDue("{due}.due", "excluded.due"),
	}
}

// Tables is the part of a dialect.Dialect that the databases share.
type Tables struct {
	Grammar
	Table string // quoted
	names *strings.Replacer

	One   OneRecord
	Sets  RecordSets
	Locks LockStatements
}

// New leaves Sets, and some of Locks, to its caller.
func New(g Grammar, table string) *Tables {
	t := &Tables{Grammar: g, Table: table}
	t.names = strings.NewReplacer("{now}", g.Now, "{micros}", g.Micros, "{inbox}", dialect.Suffixed(table, dialect.InboxSuffix), "{table}", table,
		"{due}", dialect.Suffixed(table, dialect.DueSuffix), "{locks}", dialect.Suffixed(table, dialect.LocksSuffix))
	t.One, t.Locks = t.oneRecord(), t.lockStatements()
	return t
}

// Render writes a text's parameters, its tables and its clock as the database wants them.
func (t *Tables) Render(template string) string {
	var text strings.Builder
	for i, piece := range strings.Split(template, "?") {
		if i > 0 {
			text.WriteString(t.Parameter(i))
		}
		text.WriteString(piece)
	}
	return t.names.Replace(text.String())
}

// Discard implements dialect.Connections, for a driver that has no pool of its own.
func (*Tables) Discard(context.Context, any) {}

// ReplicaRow is the id of the rows that AwaitReplicas writes. A session has one of
// ReplicaRows, most likely to itself, so that sessions wait for the replicas side by side.
const (
	ReplicaRow  = "replica"
	ReplicaRows = "1024"
)

// Repeat lists an item n times.
func Repeat(item string, n int) string { return strings.Repeat(item+", ", n-1) + item }

// Map applies f to each item.
func Map[T, U any](items []T, f func(T) U) []U {
	results := make([]U, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}

// padded repeats the first of some items until their number is a power of two, so that a driver has few statements to prepare.
func padded[T any](items []T) []T {
	items = slices.Clip(items)
	for len(items)&(len(items)-1) != 0 {
		items = append(items, items[0])
	}
	return items
}

// among returns a list of parameters in brackets, and its arguments.
func among(ids [][]byte) (list string, args []any) {
	args = Map(padded(ids), func(id []byte) any { return id })
	return "(" + Repeat("?", len(args)) + ")", args
}
