package postgresql

import (
	"bytes"
	"database/sql"
	"reflect"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect/sqltext"
)

// This file has the two things that the store must know, and that database/sql does not show: what a prepared statement's
// name stands for, and whether the server has warned. No driver may be imported here, so it goes by reflection.
// The tests of sqlstore fail if a driver has changed the names that it uses.

// isFrom tells a driver by the path of its package.
func isFrom(value any, path string) bool {
	return strings.Contains(reflect.Indirect(reflect.ValueOf(value)).Type().PkgPath(), path)
}

func isPgx(driverConn any) bool { return isFrom(driverConn, "github.com/jackc/pgx/v5/stdlib") }

// fieldOf follows fields and pointers. Its result is not valid if any is missing.
func fieldOf(value reflect.Value, path ...string) reflect.Value {
	for _, name := range path {
		if value = reflect.Indirect(value); value.Kind() != reflect.Struct {
			return reflect.Value{}
		}
		value = value.FieldByName(name)
	}
	return value
}

// prepared is pgx's map of the statements that the application has prepared on a connection. With another driver it is not valid.
type prepared struct{ byName reflect.Value }

func preparedOn(conn *sql.Conn) (p prepared) {
	_ = conn.Raw(func(driverConn any) error { // if the connection has gone, so does its next statement
		p.byName = fieldOf(reflect.ValueOf(driverConn), "conn", "preparedStatements")
		return nil
	})
	return p
}

// textOf returns what a name stands for. To a text that may EXECUTE a statement, it adds that statement's.
func (p prepared) textOf(statement string) string {
	if p.byName.Kind() != reflect.Map || p.byName.Len() == 0 {
		return statement
	}
	if found := p.byName.MapIndex(reflect.ValueOf(statement)); found.IsValid() {
		statement = fieldOf(found, "SQL").String()
	}
	if lower := strings.ToLower(statement); sqltext.MayStartWith(statement, "execute") {
		for name, found := range p.byName.Seq2() {
			if strings.Contains(lower, strings.ToLower(name.String())) {
				statement += "\n;" + fieldOf(found, "SQL").String()
			}
		}
	}
	return statement
}

// onWarnings has the connection call warned for each warning or notice, until stop is called. Drivers give those only to a
// handler that is set before they connect, or through types of their own. It returns nil for a driver that it does not know.
func onWarnings(conn *sql.Conn, warned func()) (stop func()) {
	var undo func()
	_ = conn.Raw(func(driverConn any) error { // if the connection has gone, so does its next statement
		if isPgx(driverConn) {
			undo = onWarningsOfPgx(reflect.ValueOf(driverConn), warned)
		} else if isFrom(driverConn, "github.com/lib/pq") {
			undo = onWarningsOfPq(reflect.ValueOf(driverConn), warned)
		}
		return nil
	})
	if undo == nil {
		return nil
	}
	return func() { _ = conn.Raw(func(any) error { undo(); return nil }) }
}

// onWarningsOfPgx reads the trace of the connection's messages.
func onWarningsOfPgx(adapter reflect.Value, warned func()) (undo func()) {
	pgConn := adapter.MethodByName("Conn").Call(nil)[0].MethodByName("PgConn").Call(nil)[0]
	frontend := pgConn.MethodByName("Frontend").Call(nil)[0]
	trace := frontend.MethodByName("Trace")
	trace.Call([]reflect.Value{reflect.ValueOf(noticeFinder(warned)), reflect.Zero(trace.Type().In(1))})
	return func() {
		if !pgConn.Interface().(interface{ IsClosed() bool }).IsClosed() { // or else pgx still uses it, in the background
			frontend.Interface().(interface{ Untrace() }).Untrace()
		}
	}
}

// noticeFinder is an io.Writer that gets a line for each message.
type noticeFinder func()

func (found noticeFinder) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("NoticeResponse")) {
		found()
	}
	return len(line), nil
}

// onWarningsOfPq does what pq.SetNoticeHandler does.
func onWarningsOfPq(conn reflect.Value, warned func()) (undo func()) {
	field := fieldOf(conn, "noticeHandler")
	if field.Kind() != reflect.Func {
		return nil
	}
	handler := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
	before := reflect.ValueOf(handler.Interface())
	handler.Set(reflect.MakeFunc(field.Type(), func([]reflect.Value) []reflect.Value { warned(); return nil }))
	return func() { handler.Set(before) }
}
