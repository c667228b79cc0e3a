package records

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/record"
)

func TestTheLeaseOfABatchStaysUntilItsLastEndingIsStored(t *testing.T) {
	s, shared := &Store{}, &parts{}
	shared.exist.Store(true)
	shared.claims.Store(2)
	for _, want := range [][][]byte{nil, {[]byte("owner")}} {
		(&claim{store: s, owner: []byte("owner"), parts: shared, record: &record.Record{}}).finish(true)
		assert.Equal(t, want, s.leftover)
	}
}
