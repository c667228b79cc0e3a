package records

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
		assert.Equal(t, want, mayStartWith(text, "commit", "end"), "%q", text)
	}
}

func TestSQLitesTextIsReadExactly(t *testing.T) {
	for text, want := range map[string]bool{
		"SELECT '; commit', \"; end\", `; end`, [; end] -- ; commit": false,
		"SELECT 1 /* ; commit":                                        false,
		"ROLLBACK TRANSACTION TO SAVEPOINT a":                         false,
		"CREATE TEMP TRIGGER t AFTER INSERT ON a BEGIN SELECT 1; END": false,
		"CREATE TRIGGER t AFTER INSERT ON a BEGIN SELECT 1; END; END": true,
		"CREATE TABLE trigger2 (a); END":                              true,
		"SELECT 'it''s', '\\'; COMMIT":                                true,
		"SELECT 1 -- '\n; /**/ rollback":                              true,
		"SELECT 1;\ufeffCOMMIT":                                       true,
	} {
		assert.Equal(t, want, endsSQLiteTransaction(text), "%q", text)
	}
}
