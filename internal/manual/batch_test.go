package manual_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/sqlstore"
)

func consumeBatch(ctx context.Context, store once.Store, keys []string, save func(context.Context, []string) error, ack, nack func(key string)) {
	err := once.DoBatch(ctx, store, keys, save, once.InTx())
	for _, key := range keys {
		// After a failure each key goes alone, so a bad message holds up no other.
		if err == nil || once.DoBatch(ctx, store, []string{key}, save, once.InTx()) == nil {
			ack(key)
		} else {
			nack(key)
		}
	}
}

func TestOneBadMessageHoldsUpNoOther(t *testing.T) {
	d := sqltest.NewSQLite(t, "")
	db := d.Connect(t, 4)
	store := sqltest.Open(t, db).Records
	d.Exec(t, db, "CREATE TABLE events (id TEXT CHECK (id <> 'bad'))")
	save := func(ctx context.Context, fresh []string) (err error) {
		for _, key := range fresh {
			_, failure := sqlstore.Tx(ctx).ExecContext(ctx, "INSERT INTO events VALUES (?)", key)
			err = errors.Join(err, failure)
		}
		return err
	}
	var acked, nacked []string
	for _, keys := range [][]string{{"a", "b"}, {"b", "c", "bad", "d"}, {"d", "bad"}} {
		consumeBatch(t.Context(), store, keys, save, func(key string) { acked = append(acked, key) }, func(key string) { nacked = append(nacked, key) })
	}
	assert.Equal(t, []string{"a", "b", "b", "c", "d", "d"}, acked)
	assert.Equal(t, []string{"bad", "bad"}, nacked)
	assert.Equal(t, []string{"a", "b", "c", "d"}, d.Column(t, db, "SELECT id FROM events ORDER BY rowid"))
}
