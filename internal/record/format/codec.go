package format

import (
	"crypto/cipher"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/seal"
)

// Under a secret the whole of a value is sealed, since even its digests would let a reader test guesses at the
// input. Before it, in the clear, stand the words that Redis's scripts go by, the label and the notes.

const (
	// Format 4 seals a value of format 1 or 2, and format 5 one of format 3. There are two because
	// a claim on Redis knows its record by how that starts, and must see that it has gained a job.
	version4, version5 = "4", "5"

	// tagSealed is a piece of the value. A step that is saved later is a further piece, with tagStep.
	tagSealed = 'z'
	// firstPiece is the most that the first has, so that it can be opened from StartSize bytes.
	firstPiece = StartSize / 2
)

// Codec is a back end's only way between a record and its value, so nothing is stored past its secrets.
type Codec struct {
	// Secrets has the one that seals first. It may be empty.
	Secrets []seal.Secret
}

func isSealed(value string) bool {
	return strings.HasPrefix(value, version4+" ") || strings.HasPrefix(value, version5+" ")
}

// Encode returns the value of the record under id. Under a secret no two are alike, even in their first lines.
func (c Codec) Encode(id string, r *record.Record) string {
	value := encode(r)
	if len(c.Secrets) == 0 || r.State == record.Running && r.Unsealed { // its owner may wake, and must find it as it was
		return value
	}
	version := version4
	if r.Job != nil {
		version = version5
	}
	b := append(append(make(fields, 0, len(value)+len(r.Label)+MaxHead), version...), ' ')
	b = append(append(b, r.Owner...), ' ', byte(r.State), byte(r.Kind), ' ')
	b = append(strconv.AppendUint(b, rand.Uint64(), 36), '\n')
	b = b.text(tagLabel, r.Label).notes(r.Notes)

	secret := c.Secrets[0]
	key, associated, split := secret.RecordKey(id), associatedData(id, b), min(len(value), firstPiece)
	b = b.sealed(tagSealed, secret.ID, key, value[:split], associated)
	if split < len(value) {
		b = b.sealed(tagSealed, secret.ID, key, value[split:], associated)
	}
	return string(b)
}

// EncodeStep returns what is appended to a running record's value to save a step.
func (c Codec) EncodeStep(id string, step record.Step) string {
	if len(c.Secrets) == 0 {
		return encodeStep(step)
	}
	secret := c.Secrets[0]
	return string(fields(nil).sealed(tagStep, secret.ID, secret.RecordKey(id), encodeStep(step), associatedData(id, "")))
}

func associatedData[T ~string | ~[]byte](id string, readable T) []byte {
	return append(digest.Append(make([]byte, 0, len(id)+len(readable)+5), id), readable...)
}

func (b fields) sealed(tag byte, secretID string, key cipher.AEAD, text string, associated []byte) fields {
	b = strconv.AppendInt(append(b, tag), int64(len(secretID)+len(text)+seal.Overhead), 10)
	b = slices.Grow(append(append(b, ':'), secretID...), len(text)+seal.Overhead)
	return key.Seal(b, nil, append(b[len(b):], text...), associated) // in place
}

// Decode returns a record without its TTL and Version, or a record.ErrCorrupt.
func (c Codec) Decode(id, value string) (*record.Record, error) {
	if !isSealed(value) {
		return c.decodeUnsealed(value)
	}
	opened, err := c.open(id, value)
	if err != nil {
		return nil, err
	}
	r, err := decode(opened)
	if err != nil { // a whole piece is missing, or out of place
		return nil, record.ErrAltered
	}
	return r, nil
}

func (c Codec) decodeUnsealed(value string) (*record.Record, error) {
	r, err := decode(value)
	switch {
	case err == nil:
		r.Unsealed = len(c.Secrets) > 0
	case strings.HasPrefix(value, version2+" ") || strings.HasPrefix(value, version3+" "):
		if fromField(tagAnswer, value) != "" {
			err = record.ErrAltered
		}
	}
	return r, err
}

// fromField returns a value from its first field with tag, even if that is cut short.
func fromField(tag byte, value string) string {
	var d decoder
	_, rest, _ := strings.Cut(value, "\n")
	for rest != "" && rest[0] != tag {
		d.next(&rest)
	}
	return rest
}

// DecodeStart returns what the start of a value tells: its first line, and whether it is Legacy or has a job.
// It returns nil if the start is not enough for that.
func (c Codec) DecodeStart(id, start string) *record.Record {
	if isSealed(start) {
		start, _ = c.open(id, start) // its last piece is cut short
	}
	return decodeStart(start)
}

// open joins the texts of a value's pieces. With an error it returns those that came before.
func (c Codec) open(id, value string) (string, error) {
	var (
		d          decoder
		rest       = fromField(tagSealed, value)
		opened     = make([]byte, 0, len(rest))
		associated = associatedData(id, value[:len(value)-len(rest)])
		key        cipher.AEAD
		keyID      string // of its secret; after a rotation, steps may have another than their record
	)
	for rest != "" {
		tag, piece := d.next(&rest)
		if len(piece) < seal.IDSize || tag != tagSealed && tag != tagStep {
			return string(opened), record.ErrAltered
		}
		if secretID := piece[:seal.IDSize]; secretID != keyID {
			at := slices.IndexFunc(c.Secrets, func(s seal.Secret) bool { return s.ID == secretID })
			if at < 0 {
				return string(opened), c.lacks(secretID)
			}
			key, keyID = c.Secrets[at].RecordKey(id), secretID
		}
		if tag == tagStep { // another server may have written the record anew since its owner did
			associated = associatedData(id, "")
		}
		more, err := key.Open(opened, nil, append(opened[len(opened):], piece[seal.IDSize:]...), associated) // in place
		if err != nil {
			return string(opened), record.ErrAltered
		}
		opened = more
	}
	return string(opened), nil
}

func (c Codec) lacks(secretID string) error {
	if len(c.Secrets) == 0 {
		return fmt.Errorf("%w: its id is %q, and the store was opened without WithSecret", record.ErrSecretMissing, secretID)
	}
	var given []string
	for _, secret := range c.Secrets {
		given = append(given, secret.ID)
	}
	return fmt.Errorf("%w: its id is %q, and WithSecret was given only %q", record.ErrSecretMissing, secretID, given)
}
