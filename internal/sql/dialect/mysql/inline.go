package mysql

import (
	"context"
	"database/sql"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// maxInlined is the size of a statement from which on hexadecimal costs more than a round trip.
const maxInlined = 64 << 10

// inlining writes arguments into the statement. MySQL's driver would otherwise prepare, run and close it each time.
type inlining struct{ conn dialect.Conn }

func (q inlining) ExecContext(ctx context.Context, statement string, args ...any) (sql.Result, error) {
	statement, args = inline(statement, args)
	return q.conn.ExecContext(ctx, statement, args...)
}

func (q inlining) QueryContext(ctx context.Context, statement string, args ...any) (*sql.Rows, error) {
	statement, args = inline(statement, args)
	return q.conn.QueryContext(ctx, statement, args...)
}

// inline writes only digits, so that no argument can become SQL. It leaves a statement as it is if it cannot write them all.
func inline(statement string, args []any) (string, []any) {
	if len(args) == 0 || strings.Count(statement, "?") != len(args) { // a database's name may have one
		return statement, args
	}
	text, rest := make([]byte, 0, 1024), statement
	for _, arg := range args {
		var before string
		before, rest, _ = strings.Cut(rest, "?")
		text = append(text, before...)
		switch arg := arg.(type) {
		case nil:
			text = append(text, "NULL"...)
		case int:
			text = strconv.AppendInt(text, int64(arg), 10)
		case int64:
			text = strconv.AppendInt(text, arg, 10)
		case []byte:
			if arg == nil || len(text)+2*len(arg) > maxInlined {
				return statement, args
			}
			text = append(hex.AppendEncode(append(text, "X'"...), arg), '\'')
		default:
			return statement, args
		}
	}
	return string(append(text, rest...)), nil
}
