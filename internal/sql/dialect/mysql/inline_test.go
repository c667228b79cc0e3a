package mysql

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestInline(t *testing.T) {
	text, args := inline("VALUES (?, ?, ?, ?, 1 - ?)", []any{[]byte(`'?\`), []byte{}, nil, 7, int64(-8)})
	assert.Equal(t, "VALUES (X'273f5c', X'', NULL, 7, 1 - -8)", text)
	assert.Empty(t, args)

	for statement, given := range map[string][]any{
		"text: ?, ?":        {1, "'"},
		"`why?`.t WHERE ?":  {1},
		"too large: ?":      {make([]byte, maxInlined)},
		"NULL or empty: ? ": {[]byte(nil)},
	} {
		text, args := inline(statement, given)
		assert.Equal(t, []any{statement, given}, []any{text, args})
	}
}
