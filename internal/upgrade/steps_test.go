package upgrade_test

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// secondRelease was the first with steps and SQL. Its provider keys lack the prefix or table.
const secondRelease = "711f1d9"

func TestOldAndNewServersShareAStore(t *testing.T) {
	t.Parallel()
	old, current := build(t, secondRelease, "shop"), build(t, "", "shop")
	onEachStore(t, func(t *testing.T, s store) {
		t.Run("a secret", func(t *testing.T) { giveASecret(t, start(t, old, s.driver, s.address, ""), s) })
		for _, namespace := range []string{"", "north"} {
			for name, binaries := range map[string][2]string{"old first": {old, current}, "new first": {current, old}} {
				t.Run(name+" "+namespace, func(t *testing.T) {
					first, second := start(t, binaries[0], s.driver, s.address, namespace), start(t, binaries[1], s.driver, s.address, namespace)
					takeTurns(t, first, second, binaries[1] == old)
					race(t, first, second)
					resumeAfterACrash(t, first, second)
				})
			}
		}
	})
}

// ran returns what the server ran for a request: each effect's name and provider key.
func ran(r testkit.Response) []string {
	if r.Replayed() {
		return nil
	}
	return r.Header["X-Ran"]
}

func names(effects []string) (names []string) {
	for _, effect := range effects {
		names = append(names, strings.Fields(effect)[0])
	}
	return names
}

func takeTurns(t *testing.T, first, second server, secondIsOld bool) {
	findsDone := func(c order) {
		if retry := second.send(c, ""); secondIsOld {
			retry.Refused(t, http.StatusInternalServerError, middleware.ResponseNotKept)
			assert.Empty(t, ran(retry))
		} else {
			assert.True(t, retry.Replayed())
		}
		assert.True(t, first.send(c, "").Replayed())
	}
	c := newOrder("/steps", "")
	one := ran(first.send(c, "charge fails"))
	require.Equal(t, []string{"order", "charge"}, names(one))
	two := ran(second.send(c, "ship is refused, refund fails"))
	require.Equal(t, []string{"charge", "ship", "refund"}, names(two))
	assert.Equal(t, one[1], two[0])
	last := first.send(c, "")
	assert.Equal(t, []any{http.StatusCreated, two[2:]}, []any{last.Status, ran(last)})
	findsDone(c)

	inDoubt := newOrder("/steps", "")
	assert.Len(t, ran(first.send(inDoubt, "ship fails")), 3)
	for _, s := range []server{second, first} {
		retry := s.send(inDoubt, "")
		assert.Contains(t, retry.Body, "unknown")
		assert.Empty(t, ran(retry))
	}

	plain := newOrder("/plain", "")
	charge := ran(first.send(plain, "charge fails"))
	require.Len(t, charge, 1)
	assert.Equal(t, charge, ran(second.send(plain, "charge fails")))
	assert.Equal(t, charge, ran(first.send(plain, "")))
	findsDone(plain)
}

// giveASecret rolls out this release and a secret at once.
func giveASecret(t *testing.T, old server, s store) {
	var runs atomic.Int64
	router, sealed := gin.New(), s.openSealed(t, []byte(strings.Repeat("s", 32)))
	router.POST("/plain", idempotency.New(sealed, by.Header("X-User")), func(c *gin.Context) {
		runs.Add(1)
		status, _ := strconv.Atoi(c.GetHeader("X-Do"))
		c.String(cmp.Or(status, http.StatusCreated), "sealed")
	})
	current := server{url: testkit.Serve(t, router).URL}
	before := newOrder("/plain", "")
	assert.Equal(t, old.send(before, "").Body, current.send(before, "").Body)
	for do, status := range map[string]int{"": http.StatusCreated, "502": http.StatusBadGateway} { // the old server would run the second again
		c := newOrder("/plain", "")
		require.Equal(t, status, current.send(c, do).Status)
		retry := old.send(c, "")
		retry.Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
		assert.Empty(t, ran(retry))
		assert.True(t, current.send(c, "").Replayed())
	}
	assert.EqualValues(t, 2, runs.Load())
}

func race(t *testing.T, first, second server) {
	c := newOrder("/steps", "")
	effects := testkit.Crowd(12, func(i int) []string { return ran([]server{first, second}[i%2].send(c, "")) })
	assert.Equal(t, []string{"order", "charge", "ship"}, names(slices.Concat(effects...)))
}

func resumeAfterACrash(t *testing.T, first, second server) {
	c := newOrder("/steps", "")
	hanging := testkit.Go(func() testkit.Response { return first.send(c, "charge hangs") })
	charge := first.Hear()
	first.End()
	testkit.Receive(t, hanging)
	var retry testkit.Response
	redistest.Await(t, "the lease lapses", func() bool {
		retry = second.send(c, "")
		return retry.Status != http.StatusConflict
	})
	require.Equal(t, []string{"charge", "ship"}, names(ran(retry)))
	assert.Equal(t, charge, ran(retry)[0])
}
