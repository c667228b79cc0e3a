package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

func TestMain(m *testing.M) {
	if stage.IsCopy(new(settings)) {
		main()
		return
	}
	sqltest.Main(m)
}

func TestDemo(t *testing.T) {
	sqltest.Each(t, "^(SQLite|PostgreSQL|MySQL|MariaDB)$", func(t *testing.T, d sqltest.Database) {
		var out strings.Builder
		require.NoError(t, demo(t.Context(), strings.NewReplacer("root@tcp(", "mysql://root@", ")/", "/").Replace(d.DSN), &out))
		assert.Regexp(t, `balance of bob +40 +60`, out.String())
	})
}
