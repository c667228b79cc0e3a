package records

import (
	"database/sql/driver"
	"errors"
	"reflect"
	"slices"
)

// Dialect is a family of databases.
type Dialect string

// The dialects. MySQL is MariaDB's too.
const (
	PostgreSQL Dialect = "postgresql"
	MySQL      Dialect = "mysql"
	SQLite     Dialect = "sqlite"
)

// isConflict reports whether a statement had no effect, and may succeed if it is sent again.
// It goes by codes, because messages are translated, and knows no driver by name.
func (d Dialect) isConflict(err error) bool {
	if errors.Is(err, driver.ErrBadConn) {
		return true
	}
	if d == PostgreSQL {
		return slices.Contains([]string{"40001", "40P01"}, sqlState(err))
	}
	if d == MySQL {
		const changedSinceRead, lockTimeout, deadlock = 1020, 1205, 1213
		return slices.Contains([]int64{changedSinceRead, lockTimeout, deadlock}, numberIn(err, "Number"))
	}
	const busy, locked = 5, 6
	return slices.Contains([]int64{busy, locked}, numberIn(err, "Code", "code")&0xff)
}

// numberIn returns the first of the named fields that an error in the chain has, or 0.
func numberIn(err error, names ...string) int64 {
	for ; err != nil; err = errors.Unwrap(err) {
		value := reflect.Indirect(reflect.ValueOf(err))
		for _, name := range names {
			if value.Kind() != reflect.Struct {
				break
			}
			switch field := value.FieldByName(name); {
			case field.CanInt():
				return field.Int()
			case field.CanUint():
				return int64(field.Uint())
			}
		}
	}
	return 0
}

// sqlState returns the code of an error of PostgreSQL's, or "".
func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if !errors.As(err, &coded) {
		return ""
	}
	return coded.SQLState()
}
