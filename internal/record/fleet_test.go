package record_test

import (
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// secondRelease was the first with steps and SQL. Its provider keys lack the prefix or table.
const secondRelease = "711f1d9"

func TestOldAndNewServersShareAStore(t *testing.T) {
	old, current := build(t, secondRelease, "shop"), build(t, "", "shop")
	share := func(t *testing.T, driver, address string) {
		for _, namespace := range []string{"", "north"} {
			for name, binaries := range map[string][2]string{"old first": {old, current}, "new first": {current, old}} {
				t.Run(name+" "+namespace, func(t *testing.T) {
					start := func(binary string) server {
						child := redistest.StartCommand(t, exec.Command(binary, driver, address, namespace))
						return server{child, "http://" + child.Hear()}
					}
					first, second := start(binaries[0]), start(binaries[1])
					takeTurns(t, first, second)
					race(t, first, second)
					resumeAfterACrash(t, first, second)
				})
			}
		}
	}
	t.Run("Redis", func(t *testing.T) {
		t.Parallel()
		share(t, "redis", redistest.Start(t).URL())
	})
	sqltest.Each(t, "WAL|^PostgreSQL$|^MySQL|MariaDB", func(t *testing.T, d sqltest.Database) { share(t, d.Driver, d.DSN) })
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

func takeTurns(t *testing.T, first, second server) {
	c := newOrder("/steps", "")
	one := ran(first.send(c, "charge fails"))
	require.Equal(t, []string{"order", "charge"}, names(one))
	two := ran(second.send(c, "ship is refused, refund fails"))
	require.Equal(t, []string{"charge", "ship", "refund"}, names(two))
	assert.Equal(t, one[1], two[0])
	last := first.send(c, "")
	assert.Equal(t, []any{http.StatusCreated, two[2:]}, []any{last.Status, ran(last)})
	assert.True(t, second.send(c, "").Replayed())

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
	assert.True(t, second.send(plain, "").Replayed())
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
