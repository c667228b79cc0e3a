package locks

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/locking"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

func TestPlan(t *testing.T) {
	claim, renewal := request{to: "me", takesFree: true}, request{from: "me", to: "me"}
	redemption, cooldown := request{from: "ticket", to: "me", takesFree: true}, request{from: "me", to: "cooling"}
	row := func(owner string, left int64) map[string]dialect.Lock {
		return map[string]dialect.Lock{"id": {Owner: owner, Left: left}}
	}
	absent := map[string]dialect.Lock{}
	for name, test := range map[string]struct {
		request *request
		swapped bool
		rows    map[string]dialect.Lock
		want    string
	}{
		"a claim that has not looked":      {&claim, false, nil, "insert"},
		"a claim of a free key":            {&claim, false, absent, "insert"},
		"a claim of an expired key":        {&claim, false, row("other", 0), "purge, insert"},
		"a claim of a held key":            {&claim, false, row("other", 1), "refused"},
		"a claim that has landed":          {&claim, false, row("me", 1), "done"},
		"a claim with the holder's ticket": {&redemption, false, row("ticket", 1), "swap"},
		"a renewal that has not looked":    {&renewal, false, nil, "swap"},
		"a renewal that is not yet sent":   {&renewal, false, row("me", 1), "swap"},
		"a renewal that has landed":        {&renewal, true, row("me", 1), "done"},
		"a renewal that came too late":     {&renewal, true, row("me", 0), "refused"},
		"a renewal of a key that is gone":  {&renewal, true, absent, "refused"},
		"a cooldown that has landed":       {&cooldown, true, row("cooling", 1), "done"},
	} {
		test.request.open = 2 // so the request does not end
		c := &call{request: test.request, change: dialect.LockChange{ID: []byte("id")}, result: &locking.Result{}, swapped: test.swapped}
		inserts, swaps, expired := plan([]*call{c}, test.rows)
		got := slices.Concat(slices.Repeat([]string{"purge"}, len(expired)), slices.Repeat([]string{"insert"}, len(inserts)), slices.Repeat([]string{"swap"}, len(swaps)))
		if c.ended {
			got = append(got, map[bool]string{true: "done", false: "refused"}[c.result.Done])
		}
		assert.Equal(t, test.want, strings.Join(got, ", "), name)
	}
}

func TestOfTwoCallsForOneKeyTheSecondWaits(t *testing.T) {
	claim := func(key, owner string) *call {
		return &call{request: &request{to: owner, takesFree: true}, change: dialect.LockChange{ID: dialect.ID(key), Key: key}}
	}
	calls := []*call{claim("a", "ann"), claim("a", "bob"), claim("b", "bob")}
	inserts, _, _ := plan(calls, nil)
	assert.Equal(t, []*call{calls[0], calls[2]}, inserts)
	assert.False(t, calls[1].ended)
}
