package common

import (
	"bytes"
	"context"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// A statement on a set makes a table b of its first parameters, with a row for each caller, so that its text
// does not depend on how many there are. It locks rows in the order of b. Each database has its own way to pass b.

// Pieces of statements, in which r is a record's row.
const (
	InsertFromB = IntoTable + "SELECT b.id, 0, b.kind, b.name, " + ownerOfB + ", b.version, 0, {now} + b.ttl, b.value FROM "
	IsRowOfB    = "r.id = b.id AND r.part = 0"
	MeetsB      = "(r.version = b.previous OR r.owner = b.holder)" // the condition of a dialect.Change
	ownerOfB    = "CASE WHEN length(b.owner) > 0 THEN b.owner END"
)

// SetFromB sets a record's row. The prefix goes before each of its columns.
func SetFromB(prefix string) string {
	return strings.ReplaceAll(" SET @kind = b.kind, @owner = "+ownerOfB+", @version = b.version, @saves = 0, @expires = {now} + b.ttl, @value = b.value", "@", prefix)
}

// B describes the table b for items of one type. Its values are int64 and []byte, and never NULL.
type B[T any] struct {
	Columns []string
	Row     func(T) []any
}

// Rows returns the values of b.
func (b B[T]) Rows(items []T) [][]any { return Map(items, b.Row) }

// The tables b of the sets that every database has.
var (
	Lookups = B[dialect.Lookup]{[]string{"id"}, func(l dialect.Lookup) []any { return []any{l.ID} }}
	Inserts = B[dialect.Row]{[]string{"id", "kind", "name", "owner", "version", "ttl", "value"}, func(r dialect.Row) []any {
		return []any{r.ID, int64(r.Kind), []byte(r.Name), notNull(r.Owner), r.Version, dialect.Millis(r.TTL), r.Value}
	}}
	Updates = B[dialect.Change]{[]string{"id", "version", "previous", "holder", "kind", "owner", "ttl", "value"}, func(c dialect.Change) []any {
		return append(Conditions.Row(c), int64(c.Kind), notNull(c.Owner), dialect.Millis(c.TTL), c.Value)
	}}
	Conditions = B[dialect.Change]{[]string{"id", "version", "previous", "holder"}, func(c dialect.Change) []any {
		if c.IfOwner != nil {
			c.IfVersion = -1 // no row has it
		}
		return []any{c.ID, c.Version, c.IfVersion, notNull(c.IfOwner)}
	}}
	Appends = B[dialect.Step]{[]string{"value", "id", "holder"}, AppendArgs}
)

func notNull(value []byte) []byte {
	if value == nil {
		return []byte{}
	}
	return value
}

// ListColumns writes an item for each column of b, and joins them.
func ListColumns(columns []string, item func(i int, column string, isNumber bool) string) string {
	items := make([]string, len(columns))
	for i, column := range columns {
		items[i] = item(i, column, slices.Contains([]string{"kind", "version", "ttl", "previous", "wait", "stamp", "store", "yields"}, column))
	}
	return strings.Join(items, ", ")
}

// RowVersion is the key of a row for Written.
func RowVersion(r dialect.Row) int64 { return r.Version }

// ChangeVersion is the key of a change for Written.
func ChangeVersion(c dialect.Change) int64 { return c.Version }

// StepOwner is the key of a step for Written. An owner saves one step at a time.
func StepOwner(s dialect.Step) string { return string(s.Owner) }

// RecordSets is what Tables needs to know of a database's sets.
type RecordSets struct {
	Encode func(rows [][]any) []any // turns the rows of b into parameters
	Read   string                   // from ReadFrom
}

// ReadFrom returns the statement that reads a set, given a text that joins the Lookups to their rows.
func (t *Tables) ReadFrom(rows string) string {
	return t.Render("SELECT r.id, r.version, r.saves, r.expires - {now}, " +
		"coalesce((SELECT p.expires FROM {table} p WHERE p.id = r.owner AND p.part = -1), 0) - {now}, length(r.value), " + startOf("r.value") + " FROM " + rows)
}

// Read implements dialect.Records.
func (t *Tables) Read(db dialect.DB, lookups []dialect.Lookup) ([]*dialect.Snapshot, error) {
	if len(lookups) == 1 {
		found, err := t.ReadOne(db, lookups[0])
		return []*dialect.Snapshot{found}, err
	}
	distinct := slices.CompactFunc(slices.Clone(lookups), func(a, b dialect.Lookup) bool { return bytes.Equal(a.ID, b.ID) })
	args := t.Sets.Encode(Lookups.Rows(distinct))
	byID, err := dialect.Run(db, dialect.Reads, func(ctx context.Context, conn dialect.Conn) (map[string]*dialect.Snapshot, error) {
		var id string
		var p piece
		var leaseTTL int64
		byID := make(map[string]*dialect.Snapshot, len(distinct))
		return byID, Each(ctx, conn, t.Sets.Read, args, func() {
			p.ttl = max(p.ttl, leaseTTL)
			byID[id] = assemble([]piece{p})
		}, &id, &p.version, &p.saves, &p.ttl, &leaseTTL, &p.size, &p.value)
	})
	return Map(lookups, func(l dialect.Lookup) *dialect.Snapshot { return byID[string(l.ID)] }), err
}

// Renew implements dialect.Records.
func (t *Tables) Renew(db dialect.DB, leases []dialect.Lease) (map[string]string, error) {
	return t.RenewWith(db, leases, func(rows [][]any) (string, []any) {
		return t.Render("INSERT INTO {table} VALUES " + Repeat("(?, -1, 2, ?, NULL, 0, 0, {now} + ?, '')", len(rows)) + t.OrExtend), slices.Concat(rows...)
	})
}

// Leases is the table b of renewals.
var Leases = B[dialect.Lease]{[]string{"owner", "name", "ttl"}, func(l dialect.Lease) []any {
	return []any{l.Owner, []byte(l.Name), dialect.Millis(l.TTL)}
}}

// RenewWith is Renew with the statement that writes rows of Leases.
func (t *Tables) RenewWith(db dialect.DB, leases []dialect.Lease, write func(rows [][]any) (statement string, args []any)) (map[string]string, error) {
	distinct := slices.CompactFunc(slices.Clone(leases), func(a, b dialect.Lease) bool { return bytes.Equal(a.Owner, b.Owner) })
	statement, args := write(Leases.Rows(distinct))
	return dialect.Run(db, dialect.Writes, func(ctx context.Context, conn dialect.Conn) (map[string]string, error) {
		if _, err := conn.ExecContext(ctx, statement, args...); err != nil {
			return nil, err
		}
		return t.Owners(dialect.On(ctx, conn), Map(leases, func(l dialect.Lease) []byte { return l.ID }))
	})
}

// AsJSON writes b as an array of rows, each an array, with bytes in hex.
func AsJSON(rows [][]any) []byte {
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
	return append(text, ']')
}
