package recordtest

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/record"
)

// Listed returns the ids of every page of ListSome. The pages are short, so that a few records need several.
func Listed(t *testing.T, lister record.Lister) (ids []string) {
	t.Helper()
	for from, more := "", true; more; more = from != "" {
		some, next, err := lister.ListSome(t.Context(), from, 7)
		require.NoError(t, err)
		ids, from = append(ids, some...), next
	}
	return ids
}

func withPrefix(ids []string, prefix string) map[string]bool {
	set := map[string]bool{}
	for _, id := range ids {
		if strings.HasPrefix(id, prefix) {
			set[id] = true
		}
	}
	return set
}

func readingTogether(s *subject) {
	first, missing := running(time.Minute), s.id+" missing"
	done := ended(first, record.Done, "answer")
	require.NoError(s, s.end(s.claim(nil, first), done))
	records, err := s.backend.ReadSmall(s.Context(), []string{s.id, missing})
	require.NoError(s, err)
	s.same(done, records[s.id])
	require.Contains(s, records, missing)
	assert.Nil(s, records[missing])
}

func listingEntries(s *subject) {
	for id, wait := range map[string]time.Duration{"a": 0, "b": time.Hour, "c": 2 * time.Hour} {
		s.schedule(s.id, s.id+id, wait)
	}
	s.schedule(s.id+" other", s.id+"d", 0)
	first, err := s.backend.Entries(s.Context(), s.id, 0, 2)
	require.NoError(s, err)
	require.Len(s, first, 2)
	assert.Equal(s, []string{s.id + "a", s.id + "b"}, []string{first[0].ID, first[1].ID})
	assert.InDelta(s, time.Hour, first[1].Wait, float64(timeout))

	rest, err := s.backend.Entries(s.Context(), s.id, first[1].At, 9)
	require.NoError(s, err)
	require.Len(s, rest, 2)
	assert.Equal(s, []string{s.id + "b", s.id + "c"}, []string{rest[0].ID, rest[1].ID})
}
