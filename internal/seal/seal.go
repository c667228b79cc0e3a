// Package seal derives the keys under which records are encrypted: AES-256-GCM keys, one for each
// record. What it derives is part of the stored format: see the README of package format.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/ginonce/ginonce/internal/digest"
)

const (
	// Overhead is what sealing adds to a text: a random nonce before it, and a tag after it.
	Overhead = 12 + 16
	// IDSize is the length of a Secret's ID.
	IDSize = 8

	keySize = 32
)

// AnswerKey returns the key of a request's answer. The store has only another digest of these three, from
// which they can be had only by guessing. It is one hash, since HKDF would nearly double the cost of sealing.
func AnswerKey(scope, caller, key string) cipher.AEAD {
	material := append(make([]byte, 0, 256), "answer "...) // what any stored digest is made of starts with a digit
	for _, part := range [...]string{scope, caller, key} {
		material = digest.Append(material, part)
	}
	derived := sha256.Sum256(material)
	return newCipher(derived[:])
}

// Secret is one that an application has given to its store.
type Secret struct {
	// ID is stored with what the secret has sealed, so that a wrong secret is not taken for damage.
	ID        string
	extracted []byte
}

// NewSecrets returns the current secret, and then the older ones. It keeps none of its arguments.
func NewSecrets(current []byte, older [][]byte) ([]Secret, error) {
	var secrets []Secret
	for i, given := range append([][]byte{current}, older...) {
		if len(given) < keySize {
			return nil, fmt.Errorf("WithSecret: secret %d has %d bytes, want %d or more", i+1, len(given), keySize)
		}
		extracted := must(hkdf.Extract(sha256.New, given, nil))
		secrets = append(secrets, Secret{hex.EncodeToString(must(hkdf.Expand(sha256.New, extracted, "id", IDSize/2))), extracted})
	}
	return secrets, nil
}

// RecordKey returns the key of the record under id.
func (s Secret) RecordKey(id string) cipher.AEAD {
	return newCipher(must(hkdf.Expand(sha256.New, s.extracted, "record:"+id, keySize)))
}

func newCipher(key []byte) cipher.AEAD {
	return must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(key))))
}

// must is for calls that fail only on sizes, which are fixed here.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
