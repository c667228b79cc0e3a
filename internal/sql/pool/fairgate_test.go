package pool

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// namedCrowd has names wait at a fairGate.
type namedCrowd struct {
	*crowd
	fair *fairGate
}

func newNamedCrowd(ctx context.Context, t *testing.T, places int, names ...string) namedCrowd {
	q := namedCrowd{newCrowd(t), &fairGate{limit: func() int { return places }, names: map[string]*share{}}}
	for _, name := range names {
		q.join(name, func() error {
			_, err := q.fair.enter(ctx, name)
			return err
		})
	}
	return q
}

// after returns who is served once each of the names has left in turn.
func (q namedCrowd) after(names ...string) (served []string) {
	for _, name := range names {
		q.fair.leave(q.fair.names[name])
		served = append(served, q.since()...)
	}
	return served
}

func TestNamesTakeTurnsAtOnePlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newNamedCrowd(t.Context(), t, 1, "a", "a", "a", "b", "b")
		assert.Equal(t, []string{"a"}, q.since())
		assert.Equal(t, []string{"b", "a", "b", "a"}, q.after("a", "b", "a", "b"))
	})
}

func TestAQuickNameKeepsItsShareBesideASlowOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newNamedCrowd(t.Context(), t, 2, "slow", "slow", "slow", "quick", "quick", "quick")
		assert.Equal(t, []string{"slow", "slow"}, q.since())
		assert.Equal(t, []string{"quick", "quick", "quick", "slow"}, q.after("slow", "quick", "quick", "quick"))
	})
}

func TestNobodyEntersOnceTheirContextHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		q := newNamedCrowd(ctx, t, 1, "a", "b")
		cancel()
		assert.Equal(t, []string{"a", "b: context canceled"}, q.since())
		assert.Empty(t, q.after("a"))
		_, err := q.fair.enter(ctx, "b")
		require.ErrorIs(t, err, context.Canceled)
		_, err = q.fair.enter(t.Context(), "c")
		require.NoError(t, err, "the place is still free")
	})
}
