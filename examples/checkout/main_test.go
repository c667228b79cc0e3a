package main

import (
	"crypto/rand"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once/oncetest"
	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	if stage.IsCopy(new(settings)) {
		main()
		return
	}
	testkit.Main(m)
}

func TestTheBooksBalanceAfterEveryCrash(t *testing.T) {
	outside := newProvider()
	server := httptest.NewServer(outside)
	defer server.Close()
	require.NoError(t, withShop(t.Context(), settings{Database: filepath.Join(t.TempDir(), "shop.db"), Provider: server.URL}, func(shop *shop) error {
		for item, ending := range map[string]error{inStock: nil, soldOut: errSoldOut} {
			t.Run(item, func(t *testing.T) {
				newOrder := func(*testing.T) Order { return Order{ID: rand.Text(), Item: item, Cents: 100} }
				oncetest.CrashEverywhere(t, shop.store, shop.checkout, newOrder, func(t *testing.T, order Order, _ string, err error) {
					require.ErrorIs(t, err, ending)
					books, err := booksOf(t.Context(), shop, outside, order)
					require.NoError(t, err)
					assert.Equal(t, balanced(order), books)
				})
			})
		}
		return nil
	}))
}

func TestDemo(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), flags{demo: true}, &out))
	assert.Regexp(t, `book +after charge +look-up, ship +done +1 +100 +1`, out.String())
	assert.Regexp(t, `lamp +after refund +refund, release +aborted +0 +0 +0`, out.String())
}
