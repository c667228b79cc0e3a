package common

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// Analyze implements dialect.Upkeep, for a database whose plans do not depend on a table's size.
func (*Tables) Analyze(dialect.DB) error { return nil }

// Expired implements dialect.Upkeep.
func (t *Tables) Expired(db dialect.DB, kind dialect.Kind) ([]string, error) {
	statement := t.Render("SELECT name FROM {table} WHERE kind = ? AND expires <= {now} ORDER BY expires LIMIT " + strconv.Itoa(dialect.PageSize))
	return Query(db, dialect.Reads, statement, []any{int64(kind)}, OneColumn[string])
}

// DeleteExpired implements dialect.Upkeep.
func (t *Tables) DeleteExpired(db dialect.DB, ids [][]byte) error {
	list, args := among(ids)
	_, err := Exec(db, t.Render(t.DeleteByKey("{table}")+" WHERE part = 0 AND id IN "+list+" AND owner IS NULL AND expires + 0 <= {now}"), args...)
	return err
}

// PartsAfter implements dialect.Upkeep.
func (t *Tables) PartsAfter(db dialect.DB, after dialect.Position) ([]dialect.Part, error) {
	statement := t.Render("SELECT id, name, part, expires, expires - {now} FROM {table} WHERE kind = 2" + afterPosition + strconv.Itoa(dialect.PageSize))
	parts, err := Query(db, dialect.Reads, statement, positionArgs(after), func(p *dialect.Part) []any {
		return []any{&p.Owner, &p.Name, &p.Number, &p.Expires, &p.TTL}
	})
	for i := range parts {
		parts[i].TTL *= time.Millisecond
	}
	return parts, err
}

// Owners implements dialect.Upkeep.
func (t *Tables) Owners(db dialect.DB, ids [][]byte) (map[string]string, error) {
	list, args := among(ids)
	statement := t.Render("SELECT id, owner FROM {table} WHERE part = 0 AND owner IS NOT NULL AND id IN " + list)
	return dialect.Run(db, dialect.Reads, func(ctx context.Context, conn dialect.Conn) (map[string]string, error) {
		var id, owner string
		owners := make(map[string]string, len(ids))
		return owners, Each(ctx, conn, statement, args, func() { owners[id] = owner }, &id, &owner)
	})
}

// DeleteParts implements dialect.Upkeep.
func (t *Tables) DeleteParts(db dialect.DB, parts []dialect.Part) error {
	parts = padded(parts)
	list, args := among(Map(parts, func(p dialect.Part) []byte { return []byte(p.Owner) }))
	for _, p := range parts {
		args = append(args, []byte(p.Owner), p.Number, p.Expires)
	}
	unchanged := strings.Repeat(" OR id = ? AND part = ? AND expires + 0 = ?", len(parts))
	_, err := Exec(db, t.Render(t.DeleteByKey("{table}")+" WHERE id IN "+list+" AND (1 = 0"+unchanged+")"), args...)
	return err
}

// DeletePartsOf implements dialect.Upkeep.
func (t *Tables) DeletePartsOf(db dialect.DB, owners [][]byte) error {
	list, args := among(owners)
	_, err := Exec(db, t.Render(t.DeleteByKey("{table}")+" WHERE id IN "+list), args...)
	return err
}
