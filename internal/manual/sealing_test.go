package manual_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func openWithSecret(ctx context.Context, url string) (*redis.Store, error) {
	secret := []byte(os.Getenv("GINONCE_SECRET")) // from: openssl rand -hex 32
	return redis.Open(ctx, url, redis.WithSecret(secret))
}

func TestTheSecretFromTheEnvironmentSeals(t *testing.T) {
	r := testkit.Embedded(t)
	t.Setenv("GINONCE_SECRET", "")
	_, err := openWithSecret(t.Context(), r.URL)
	require.ErrorContains(t, err, "WithSecret")

	t.Setenv("GINONCE_SECRET", strings.Repeat("5f", 32))
	store, err := openWithSecret(t.Context(), r.URL)
	require.NoError(t, err)
	_, err = once.Do(t.Context(), store, "k", func(context.Context) (string, error) { return "the token", nil })
	require.NoError(t, err)
	require.NoError(t, store.Close())
	assert.NotEmpty(t, r.Get("ginonce:record:k"))
	assert.NotContains(t, r.Get("ginonce:record:k"), "the token")
}
