package common

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// schemaRowID is the id of the row whose version is the schema's.
var schemaRowID = []byte("schema")

// Quote puts mark round a table's name, and round its schema's.
func Quote(name, mark string) string {
	return mark + strings.ReplaceAll(name, ".", mark+"."+mark) + mark
}

// Unqualified returns a table's name without its schema.
func Unqualified(table string) string { return table[strings.IndexByte(table, '.')+1:] }

// CreateRecords returns the start of the statement, up to the primary key. After the name come the database's types for bytes.
func CreateRecords(quoted, key, name, value string) string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %s (
  id %[2]s NOT NULL,
  part INTEGER NOT NULL,
  kind SMALLINT NOT NULL,
  name %[3]s NOT NULL,
  owner %[2]s,
  version BIGINT NOT NULL,
  saves INTEGER NOT NULL,
  expires BIGINT NOT NULL,
  value %[4]s NOT NULL,
  PRIMARY KEY (id, part)`, quoted, key, name, value)
}

// CreateDue is as CreateRecords.
func CreateDue(quoted, key, job, name string) string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %s (
  id %s NOT NULL,
  job %s NOT NULL,
  name %s NOT NULL,
  due BIGINT NOT NULL,
  version BIGINT NOT NULL,
  stray SMALLINT NOT NULL,
  PRIMARY KEY (id)`, quoted, key, job, name)
}

// CreateLocks is as CreateRecords.
func CreateLocks(quoted, id, owner, name string) string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %s (
  id %s NOT NULL,
  name %s NOT NULL,
  owner %s NOT NULL,
  expires BIGINT NOT NULL,
  store BIGINT NOT NULL,
  wanted SMALLINT NOT NULL,
  PRIMARY KEY (id)`, quoted, id, name, owner)
}

// CreateInbox is as CreateRecords.
func CreateInbox(quoted, key, job, value string) string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %s (
  id %[2]s NOT NULL,
  job %[3]s NOT NULL,
  name %[4]s NOT NULL,
  due BIGINT NOT NULL,
  token %[2]s NOT NULL,
  opener %[2]s NOT NULL,
  opened BIGINT NOT NULL,
  posted BIGINT NOT NULL,
  value %[4]s NOT NULL,
  PRIMARY KEY (id)`, quoted, key, job, value)
}

// StandardSchema is for a database with one type for bytes, whose indexes have statements of their own.
// In those, names says which of the two has the table's schema: the index or the table.
func StandardSchema(table, bytes string, names func(table string) (ofIndex, ofTable string)) dialect.Schema {
	create := func(start func(quoted, a, b, c string) string, table, indexSuffix, columns string) []string {
		ofIndex, ofTable := names(table)
		return []string{
			start(Quote(table, `"`), bytes, bytes, bytes) + "\n)",
			"CREATE INDEX IF NOT EXISTS " + Quote(ofIndex+indexSuffix, `"`) + " ON " + Quote(ofTable, `"`) + " (" + columns + ")",
		}
	}
	return dialect.Schema{
		Records: create(CreateRecords, table, "_expiry", "kind, expires"),
		Due:     create(CreateDue, table+dialect.DueSuffix, "_order", "job, due"),
		Locks:   create(CreateLocks, table+dialect.LocksSuffix, "_expiry", "expires"),
		Inbox:   create(CreateInbox, table+dialect.InboxSuffix, "_order", "job, due"),
	}
}

// Migrate runs statements in one transaction.
func Migrate(ctx context.Context, conn *sql.Conn, level sql.IsolationLevel, statements []string) error {
	_, err := InTx(ctx, conn, level, func(ctx context.Context, tx dialect.Conn) (any, error) { return nil, ExecAll(ctx, tx, statements...) })
	return err
}

// SchemaVersion implements dialect.Checks.
func (t *Tables) SchemaVersion(ctx context.Context, conn dialect.Conn) (version int, err error) {
	err = Each(ctx, conn, t.Render("SELECT version FROM {table}"+ByID), []any{schemaRowID}, func() {}, &version)
	return version, err
}

// CheckRecords implements dialect.Checks.
func (t *Tables) CheckRecords(ctx context.Context, conn dialect.Conn) error {
	db, nobody := dialect.On(ctx, conn), []byte("nobody")
	nothing := dialect.Change{Row: dialect.Row{ID: nobody, Value: nobody}, IfOwner: nobody}
	if _, err := t.UpdateOne(db, nothing); err != nil {
		return err
	}
	if _, err := t.DeleteOne(db, nothing); err != nil {
		return err
	}
	_, err := Exec(db, t.Render("INSERT "+t.Ignore+IntoTable+"VALUES (?, 0, 3, '', NULL, ?, 0, 0, '')"+t.OrNothing), schemaRowID, dialect.SchemaVersion)
	return err
}

// CheckLocks implements dialect.Checks. Without its primary key, the table would give a lock to everybody.
func (t *Tables) CheckLocks(ctx context.Context, conn dialect.Conn) error {
	for range 2 {
		if _, err := conn.ExecContext(ctx, t.Locks.RaiseFence, FenceID); err != nil {
			return err
		}
	}
	fences, err := Query(dialect.On(ctx, conn), dialect.Reads, t.Locks.readFence, []any{FenceID}, OneColumn[int64])
	if err == nil && len(fences) != 1 {
		err = fmt.Errorf("it takes %d rows with one id", len(fences))
	}
	return err
}
