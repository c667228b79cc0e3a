package records

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/sql/pool"
)

func TestASetHasTheTermsThatServeAllItsCalls(t *testing.T) {
	soon, later, slot := time.Now(), time.Now().Add(time.Second), &pool.Slot{}
	for _, test := range []struct{ a, b, want pool.Terms }{
		{pool.Terms{RefuseAt: soon}, pool.Terms{RefuseAt: later, Slot: slot}, pool.Terms{RefuseAt: soon, Slot: slot}},
		{pool.Terms{RefuseAt: soon}, pool.Terms{}, pool.Terms{}},
		{pool.Terms{IsHint: true}, pool.Terms{}, pool.Terms{}},
	} {
		assert.Equal(t, test.want, mostUrgent(test.a, test.b))
		assert.Equal(t, test.want, mostUrgent(test.b, test.a))
	}
}
