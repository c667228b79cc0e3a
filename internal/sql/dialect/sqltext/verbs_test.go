package sqltext

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyWhatMayEndATransactionCostsAQuestion(t *testing.T) {
	for text, want := range map[string]bool{
		"INSERT INTO a VALUES (CASE WHEN b THEN 1 END);\n":          false,
		"-- name: Commit :exec\r\n-- end\nUPDATE a SET b":           false,
		"INSERT INTO a (b, \"end\") VALUES (1); SELECT 1 AS commit": false,
		"-- a; b\nEND":             true,
		"SELECT 1; /* ; a */ END":  true,
		"/* a */ SELECT commit_id": false,
		"":                         false,
		" \n cOMMIT":               true,
		"-- a\nEND":                true,
		"-- a\rCOMMIT\nSELECT":     true,
		"/* a */COMMIT":            true,
		"/*!50000COMMIT*/":         true,
		"SELECT 1;COMMIT":          true,
		";COMMIT":                  true,
	} {
		assert.Equal(t, want, MayStartWith(text, "commit", "end"), "%q", text)
	}
}
