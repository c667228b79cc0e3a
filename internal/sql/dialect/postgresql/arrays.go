package postgresql

import (
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// arrayFor is the parameter for a column of b. The inner SELECT hides an array's size, or each statement would be planned anew.
func arrayFor(isNumber bool) string {
	if isNumber {
		return "(SELECT ?::bigint[])"
	}
	return "(SELECT ?::bytea[])"
}

// unnestB is the table b of a set, which takes an array for each column.
func unnestB(columns []string) string {
	arrays := common.ListColumns(columns, func(_ int, _ string, isNumber bool) string { return arrayFor(isNumber) })
	return "unnest(" + arrays + ") b (" + strings.Join(columns, ", ") + ")"
}

// tableB is unnestB with settings, which take effect before any row is written.
func tableB(columns []string, settings string) string {
	return "(SELECT " + common.ListColumns(columns, func(_ int, column string, isNumber bool) string {
		return "unnest(" + arrayFor(isNumber) + ") AS " + column
	}) + " WHERE true" + settings + ") b"
}

// asSlices is for pgx, which sends them in binary.
func asSlices(rows [][]any) []any {
	arrays := make([]any, len(rows[0]))
	for i := range arrays {
		if _, isNumber := rows[0][i].(int64); isNumber {
			arrays[i] = columnOf[int64](rows, i)
		} else {
			arrays[i] = columnOf[[]byte](rows, i)
		}
	}
	return arrays
}

func columnOf[T any](rows [][]any, i int) []T {
	column := make([]T, len(rows))
	for n, row := range rows {
		column[n] = row[i].(T)
	}
	return column
}

// asArrayTexts is for any driver.
func asArrayTexts(rows [][]any) []any {
	arrays, text := make([]any, len(rows[0])), make([]byte, 0, 512*len(rows))
	for i := range arrays {
		text = text[:0]
		for _, row := range rows {
			if number, ok := row[i].(int64); ok {
				text = strconv.AppendInt(append(text, ','), number, 10)
			} else {
				text = hex.AppendEncode(append(text, `,\\x`...), row[i].([]byte))
			}
		}
		text[0] = '{'
		arrays[i] = string(append(text, '}'))
	}
	return arrays
}
