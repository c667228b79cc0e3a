package records_test

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

// Posts, takes and discards meet on the same rows here, in sets of many keys.
func TestNoLastPostIsLostWhileMessagesAreDiscarded(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers, func(t *testing.T, d sqltest.Database) {
		const keys, posts = 16, 25
		b, ctx := newBox(t, d, 8, sqlstore.WithTimeout(time.Minute)), t.Context()
		var failed atomic.Bool
		post := func(id string) (err error) {
			for i := 1; i <= posts && err == nil; i++ {
				_, err = b.Post(ctx, start(id, strconv.Itoa(i)), 0)
			}
			return err
		}
		deliver := func(id string) error {
			for !failed.Load() {
				_, takeErr := b.TakeMessages(ctx, []string{"job"}, keys, 10*time.Millisecond)
				messages, err := b.Messages(ctx, id)
				if err = errors.Join(takeErr, err, b.Discard(ctx, messages)); err != nil || fmt.Sprint(inputsOf(messages)) == fmt.Sprint([]int{posts}) {
					return err
				}
			}
			return nil
		}
		timer := time.AfterFunc(time.Minute, func() { failed.Store(true) }) // a lost post would keep its reader waiting
		defer timer.Stop()
		require.NoError(t, errors.Join(testkit.Crowd(2*keys, func(i int) error {
			return []func(string) error{post, deliver}[i%2](strconv.Itoa(i / 2))
		})...))
		assert.False(t, failed.Load())
		assert.Empty(t, d.Column(t, b.db, "SELECT name FROM ginonce_records_inbox"))
	})
}
