package once_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestTwoShopsHaveProviderKeysOfTheirOwn(t *testing.T) {
	// The shop with no name has the default prefix or table.
	test := func(t *testing.T, open func(shop string) *testkit.Store) {
		for shop, want := range map[string]string{
			"":      "12c15f04e7464f2152b9164392e1f555,8456abb95aa2616ebcc065d2ffbc5822",
			"north": "0df58b3e5ecbd981c13c23f73a3cfc22,e00bdf2410bf4189713cf9ab95f79d56",
			"south": "49c7c85bc328624949618b06414895f8,1c65c30161fc9e62192c377e295c0555",
		} {
			store := open(shop)
			bill := func() string {
				keys, err := once.Do(t.Context(), store.Records, "invoice:1001", inTurn(providerKey, named("charge", providerKey)), once.InSteps())
				require.NoError(t, err)
				return keys
			}
			keys := bill()
			require.NoError(t, once.Forget(t.Context(), store.Records, "invoice:1001"))
			assert.Equal(t, keys, bill())
			assert.Equal(t, want, keys, "they are derived, so a lost record changes nothing")
		}
	}
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) {
		test(t, func(shop string) *testkit.Store { return testkit.Open(t, r.URL, redis.WithPrefix(shop)) })
	})
	sqltest.Each(t, "", func(t *testing.T, d sqltest.Database) {
		test(t, func(shop string) *testkit.Store {
			return sqltest.Open(t, d.Connect(t, 4), sqlstore.WithTable(cmp.Or(shop, "ginonce_records")))
		})
	})
}
