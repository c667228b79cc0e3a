//go:build go1.27

package worktx

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"reflect"
	"slices"
	"time"
)

// driversScan means that a driver may scan into more types than database/sql knows, as pgx does for arrays and JSON.
const driversScan = true

// ScanColumn implements driver.RowsColumnScanner.
func (r *currentRow) ScanColumn(scan driver.ScanContext, index int, dest any) error {
	if !needsDriver(dest) {
		return sql.ConvertAssign(scan, dest, r.values[index])
	}
	targets := slices.Repeat([]any{new(any)}, len(r.values))
	targets[index] = dest
	err := r.rows.Scan(targets...)
	if _, closed := r.rows.Columns(); err != nil && closed != nil { // a later statement has needed the connection
		return sql.ConvertAssign(scan, dest, r.values[index])
	}
	if cause := errors.Unwrap(err); cause != nil { // the caller names the column once more
		return cause
	}
	return err
}

// needsDriver is false for the types that database/sql scans itself, which spares each a pass over the whole row.
func needsDriver(dest any) bool {
	switch dest.(type) {
	case nil, *any, *[]byte, *sql.RawBytes, *time.Time, *sql.NullString, *sql.NullInt64, *sql.NullTime:
		return false
	}
	target := reflect.TypeOf(dest)
	for target.Kind() == reflect.Pointer {
		target = target.Elem()
	}
	return slices.Contains([]reflect.Kind{reflect.Array, reflect.Interface, reflect.Map, reflect.Slice, reflect.Struct}, target.Kind())
}

// NextRow implements driver.RowsColumnScanner.
func (r *relayedRows) NextRow() error { return r.Next(nil) }

// NextRow implements driver.RowsColumnScanner.
func (r *firstRow) NextRow() error { return r.Next(nil) }
