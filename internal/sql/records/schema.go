package records

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// One table holds three sorts of row. docs/format.md is the reference.
//
// A record's row has the SHA-256 of its name as id, and part 0. While it is running it has an
// owner, and the rows with that owner as id are its parts: saved steps that its value has no room for, counted
// from 1, and the renewed lease, as -1. The lease has a row of its own because the work's transaction
// changes the record last, which under REPEATABLE READ fails if a renewal has changed it first.
const (
	schemaVersion = 1
	schemaRowID   = "schema"

	leasePart = -1
)

// The values of the column kind, which the index starts with.
const (
	kindNotEnded = iota
	kindEnded
	kindPart
	kindSchema
	kindWaiting // a job in good hands, of which there may be millions
)

var columns = []string{"id", "part", "kind", "name", "owner", "version", "saves", "expires", "value"}

// DefaultTable is the table's name unless WithTable gives another.
const DefaultTable = "ginonce_records"

var tableName = regexp.MustCompile(`^([a-z_][a-z0-9_]{0,62}\.)?[a-z_][a-z0-9_]{0,49}$`)

// CheckTable refuses a name that is anything but a name.
func CheckTable(name string) error {
	if !tableName.MatchString(name) {
		return fmt.Errorf("WithTable: %.80q is not up to 50 of a-z, 0-9 and _, with perhaps a schema and a dot before them", name)
	}
	return nil
}

// quote puts mark round a table's name, and round its schema's.
func quote(name, mark string) string {
	return mark + strings.ReplaceAll(name, ".", mark+"."+mark) + mark
}

// unqualified returns a table's name without its schema.
func unqualified(table string) string { return table[strings.IndexByte(table, '.')+1:] }

// createTable returns the start of the statement, up to the primary key. The others are the dialect's types for bytes.
func createTable(quoted, key, name, value string) string {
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

// dueSuffix follows the table's name in that of a second one, which has a row for each job that has not ended.
const dueSuffix = "_due"

var dueColumns = []string{"id", "job", "name", "due", "version", "stray"}

// createDueTable is as createTable.
func createDueTable(quoted, key, job, name string) string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %s (
  id %s NOT NULL,
  job %s NOT NULL,
  name %s NOT NULL,
  due BIGINT NOT NULL,
  version BIGINT NOT NULL,
  stray SMALLINT NOT NULL,
  PRIMARY KEY (id)`, quoted, key, job, name)
}

func createIndex(index, table, columns string) string {
	return "CREATE INDEX IF NOT EXISTS " + quote(index, `"`) + " ON " + quote(table, `"`) + " (" + columns + ")"
}

// Schema returns the statements that create a table.
func Schema(d Dialect, table string) ([]string, error) {
	newDialect, known := dialects[d]
	if !known {
		return nil, fmt.Errorf("the dialect %q is unknown", d)
	}
	if err := CheckTable(table); err != nil {
		return nil, err
	}
	return slices.Concat(newDialect().schema(table), newDialect().dueSchema(table+dueSuffix), newDialect().locksSchema(table+locksSuffix)), nil
}
