package upgrade_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// firstRelease wrote format 1.
const firstRelease = "d1bae59"

// idAndProviderKey reads an answer, which is its run's number, its record's id and its provider key.
func idAndProviderKey(r testkit.Response) []string { return strings.Fields(r.Body)[1:] }

func TestUpgradeFromTheFirstRelease(t *testing.T) {
	t.Parallel()
	r := testkit.Real(t)
	oldBinary := build(t, firstRelease, "server")
	old, current := start(t, oldBinary, r.URL), start(t, build(t, "", "server"), r.URL)

	for _, path := range []string{"/header/1", "/fields/1", "/hooks", "/hooks/billing"} {
		for _, mark := range []string{"", "\ufeff"} {
			if mark != "" && path != "/header/1" {
				continue // the first release could read no key from it
			}
			t.Run(path+mark, func(t *testing.T) {
				done := newOrder(path, mark)
				first, retry := old.send(done, "201"), current.send(done, "201")
				assert.Equal(t, first.Body, retry.Body)
				assert.True(t, retry.Replayed())

				failed := newOrder(path, mark)
				first = old.send(failed, "502")
				current.send(failed, "recovery fails").Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
				assert.Equal(t, "1 ", r.Get("ginonce:record:" + idAndProviderKey(first)[0])[:2], "an old server can still recover it")
				assert.Equal(t, idAndProviderKey(first), idAndProviderKey(current.send(failed, "429")))
				recovered := current.send(failed, "201")
				assert.Equal(t, idAndProviderKey(first), idAndProviderKey(recovered))
				assert.Equal(t, recovered.Body, current.send(failed, "201").Body)

				settled := newOrder(path, mark)
				id := idAndProviderKey(old.send(settled, "502"))[0]
				require.NoError(t, idempotency.Settle(t.Context(), r.Store.Store, id, idempotency.Answer{Status: 200, Body: []byte("by hand")}))
				assert.Equal(t, "by hand", current.send(settled, "201").Body)
				assert.Equal(t, "by hand", old.send(settled, "201").Body)

				// A mixed fleet: the old server cannot read the new record, and runs nothing.
				fresh := newOrder(path, mark)
				assert.Equal(t, http.StatusCreated, current.send(fresh, "201").Status)
				if late := old.send(fresh, "201"); path != "/hooks/billing" {
					late.Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
				}
				if raced := newOrder(path, mark); path != "/hooks/billing" {
					runs := map[string]bool{}
					for _, answer := range testkit.Crowd(20, func(i int) testkit.Response { return []server{old, current}[i%2].send(raced, "201") }) {
						if answer.Status == http.StatusCreated {
							runs[answer.Body] = true
						}
					}
					assert.Len(t, runs, 1)
				}
			})
		}
	}

	t.Run("a rejection, and a provider key without a record", func(t *testing.T) {
		rejected, free := newOrder("/fields/1", ""), newOrder("/fields/1", "")
		assert.Equal(t, old.send(rejected, "402").Body, current.send(rejected, "201").Body)
		assert.Equal(t, idAndProviderKey(old.send(free, "429")), idAndProviderKey(current.send(free, "201")))
	})

	t.Run("a crash", func(t *testing.T) {
		dying, c := start(t, oldBinary, r.URL), newOrder("/fields/1", "")
		go dying.send(c, "hang")
		told := strings.Fields(dying.Hear())[1:]
		current.send(c, "201").Refused(t, http.StatusConflict, middleware.InProgress)
		dying.End()
		redistest.Await(t, "the lease lapses", func() bool {
			doubts, _ := once.ListInDoubt(t.Context(), r.Store.Store)
			return len(doubts) == 1 && doubts[0].Key == told[0]
		})
		assert.Equal(t, told, idAndProviderKey(current.send(c, "201")))
	})
}
