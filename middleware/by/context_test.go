package by_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/middleware/by"
)

func TestContextReadsAValueOfTheRequest(t *testing.T) {
	type key struct{}
	read := func(value any) (string, error) {
		request := httptest.NewRequestWithContext(context.WithValue(t.Context(), key{}, value), http.MethodPost, "/", nil)
		return keys.Value(keys.Of(by.Context(key{})), &keys.Source{HTTP: request})
	}
	for value, want := range map[any]string{"ann": "ann", 7: "7", new(8): "8"} {
		got, err := read(value)
		assert.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for value, want := range map[any]string{nil: "after authentication", (*int)(nil): "after authentication", key{}: "want a string", "": "key_missing"} {
		_, err := read(value)
		assert.ErrorContains(t, err, want)
	}
	for _, nonsense := range []any{nil, []int{}} {
		assert.ErrorContains(t, keys.Check(keys.Of(by.Context(nonsense)), false), "by.Context")
	}
}
