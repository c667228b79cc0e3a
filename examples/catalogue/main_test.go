package main

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestDemo(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo(t.Context(), &out))
	assert.Regexp(t, `reindex +tea +50 +\d+ +tea, edit 50`, out.String())
}

// gated holds each run of reindex after it has read its product.
type gated struct {
	*standIn
	gate *testkit.Gate
}

func (g gated) Index(ctx context.Context, id, name string) error {
	g.gate.Pass()
	return g.standIn.Index(ctx, id, name)
}

func withGate(t *testing.T, test func(*catalogue, gated)) {
	require.NoError(t, stage.WithStore(t.Context(), schema, nil, func(db *sql.DB, store *sqlstore.Store) error {
		engine := gated{newStandIn(), testkit.NewGate(t)}
		c := newCatalogue(db, store, engine, 5*time.Minute)
		stop := stage.Work(store, c.reindex, c.sitemap)
		test(c, engine)
		return stop()
	}))
}

func TestEditsDuringARunAreFollowedByOneMore(t *testing.T) {
	withGate(t, func(c *catalogue, engine gated) {
		require.NoError(t, c.edit(t.Context(), "tea", "black"))
		engine.gate.Await(t)
		for _, name := range []string{"white", "red", "green"} {
			require.NoError(t, c.edit(t.Context(), "tea", name))
		}
		engine.gate.Open()
		_, err := c.reindex.Result(t.Context(), c.store, "tea", once.WithWait(time.Minute))
		require.NoError(t, err)
		assert.Equal(t, contents{Names: map[string]string{"tea": "green"}, Indexed: map[string]int{"tea": 2}}, engine.contents())

		sitemap, err := once.Inspect(t.Context(), c.store, c.sitemap.RecordID("all"))
		require.NoError(t, err)
		assert.Equal(t, once.Waiting, sitemap.State, "its quiet time has not passed")
	})
}

func TestAnEditThatFailsStartsNothing(t *testing.T) {
	withGate(t, func(c *catalogue, _ gated) {
		_, err := c.db.ExecContext(t.Context(), `CREATE TRIGGER no_sitemap BEFORE INSERT ON ginonce_records_inbox
			WHEN CAST(NEW.name AS TEXT) = 'job:sitemap:all' BEGIN SELECT RAISE(ABORT, 'no sitemap'); END`) // its Start follows that of reindex
		require.NoError(t, err)
		require.ErrorContains(t, c.edit(t.Context(), "tea", "black"), "no sitemap")
		_, err = c.reindex.Result(t.Context(), c.store, "tea")
		assert.ErrorIs(t, err, once.ErrNotFound)
	})
}
