package embedded_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func TestKeysExpireBetweenScriptsAndNeverDuringOne(t *testing.T) {
	r := testkit.Embedded(t)
	value, err := r.Client.Eval(t.Context(), `
		redis.call('set', KEYS[1], 'kept', 'px', 1)
		for _ = 1, 5000 do redis.call('exists', KEYS[1]) end
		return redis.call('get', KEYS[1])`, []string{"k"}).Text()
	require.NoError(t, err)
	assert.Equal(t, "kept", value)
	redistest.Await(t, "the key expires", func() bool { return r.Get("k") == "" })
}
