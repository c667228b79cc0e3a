package lease

import (
	"crypto/rand"

	uuid "github.com/satori/go.uuid"
)

// NewOwner returns a version 4 UUID. It avoids uuid.NewV4, whose signature differs
// between the versions of that module that a user's build may select.
func NewOwner() uuid.UUID {
	var id uuid.UUID
	_, _ = rand.Read(id[:]) // never fails
	id.SetVersion(uuid.V4)
	id.SetVariant(uuid.VariantRFC4122)
	return id
}
