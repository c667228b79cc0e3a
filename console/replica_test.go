package console_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/console"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func TestADecisionThatNoReplicaHasIsNotCalledSaved(t *testing.T) {
	t.Parallel()
	network := redistest.NewNetwork(t)
	primary := network.Start()
	replica := network.StartReplica(primary, primary.Addr)
	store := testkit.Open(t, primary.URL(), redis.WithReplicas(1)).Records
	fail(t, store, "k")
	site := testkit.Serve(t, console.New(store, ann))
	decision := `{"action":"settle","result":7,"revision":"` + get[record](t, site, "/record?id=k").Revision + `"}`

	network.Disturb(redistest.Trouble{Stall: true}, redistest.From(replica.Host))
	answer := site.Post("/change?id=k", decision)
	require.Equal(t, http.StatusServiceUnavailable, answer.Status)
	assert.Contains(t, answer.Body, "may or may not be saved")
	assert.ErrorIs(t, once.Settle(t.Context(), store, "k", 7), once.ErrUnavailable, "nor is a repeat from code")
}
