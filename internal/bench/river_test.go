package main

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

// This test is here because the root module does not require River.
func TestRiversJobsCommitWithTheRecord(t *testing.T) {
	sqltest.Each(t, "^pgx", func(t *testing.T, d sqltest.Database) {
		pool := d.Pool(t, 4)
		migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: quiet})
		require.NoError(t, err)
		_, err = migrator.Migrate(t.Context(), rivermigrate.DirectionUp, nil)
		require.NoError(t, err)
		client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{Logger: quiet})
		require.NoError(t, err)
		store, err := pgxstore.Open(t.Context(), pool)
		require.NoError(t, err)
		defer func() { assert.NoError(t, store.Close()) }()

		for attempt, failure := range []error{assert.AnError, nil, nil} {
			_, err := once.Do(t.Context(), store, "k", func(ctx context.Context) (bool, error) {
				args := riverArgs{fmt.Sprint("attempt ", attempt), time.Now()}
				_, one := client.InsertTx(ctx, pgxstore.Tx(ctx), args, nil)
				_, many := client.InsertManyTx(ctx, pgxstore.Tx(ctx), []river.InsertManyParams{{Args: args}})
				require.NoError(t, errors.Join(one, many))
				return true, failure
			}, once.InTx())
			require.ErrorIs(t, err, failure)
		}
		assert.Equal(t, []string{"attempt 1", "attempt 1"}, d.Column(t, d.Connect(t, 1), "SELECT args->>'key' FROM river_job"))
	})
}
