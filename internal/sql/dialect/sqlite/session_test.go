package sqlite

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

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
		assert.Equal(t, want, endsTransaction(text), "%q", text)
	}
}
