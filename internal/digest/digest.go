// Package digest turns users' values into the fixed-size names that reach Redis.
// Its output is part of the stored format: see the README of package format.
package digest

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
)

// Append adds a part to b as its length, a colon and its bytes, so that no two
// lists of parts give the same bytes.
func Append[T string | []byte](b []byte, part T) []byte {
	return append(append(strconv.AppendInt(b, int64(len(part)), 10), ':'), part...)
}

// Of returns the first half of the SHA-256 of parts.
func Of(parts ...string) [16]byte {
	b := make([]byte, 0, 256)
	for _, part := range parts {
		b = Append(b, part)
	}
	sum := sha256.Sum256(b)
	return [16]byte(sum[:16])
}

// Hex is Of as 32 hex digits.
func Hex(parts ...string) string { return Named("", parts...) }

// Named is Hex after a short prefix.
func Named(prefix string, parts ...string) string {
	sum := Of(parts...)
	return string(hex.AppendEncode(append(make([]byte, 0, 48), prefix...), sum[:]))
}
