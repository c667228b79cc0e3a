package format

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/record"
)

func TestAStartTellsTheTruthOrNothing(t *testing.T) {
	for _, former := range []bool{false, true} {
		r := &record.Record{Owner: "owner", State: record.InDoubt, Kind: record.KindFunc, Fingerprint: "print", Started: time.Now(), Failure: "it failed",
			Label: "pay", Legacy: former, Provider: record.Provider{Seed: "print"}, Result: "o0:" + strings.Repeat("x", 100)}
		value := encode(r)
		for size := range len(value) {
			if start := decodeStart(value[:size]); start != nil {
				assert.Equal(t, []any{r.State, r.Fingerprint, former}, []any{start.State, start.Fingerprint, start.Legacy}, size)
			}
		}
		require.NotNil(t, decodeStart(value[:len(value)-50]))
	}
}
