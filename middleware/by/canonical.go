package by

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"hash"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ginonce/ginonce/internal/digest"
)

// maxInlineObject is the size above which an object gives way to its hash, so that
// sorting the objects around it does not move its bytes again.
const maxInlineObject = 128

// hashBuffer is how much of a large object is gathered before it is hashed.
const hashBuffer = 1 << 10

// maxCanonicalBody lets an offset fit 32 bits.
const maxCanonicalBody = 1 << 30

// canonical rewrites JSON so that member order, spacing and escapes do not count.
// Numbers stay as written: 1.0 fails where 1 binds, and the correction is another request.
type canonical struct {
	*jsontext.Decoder
	out     []byte
	members []uint32 // where in out those of the open objects start
	scratch []byte
	hash    hash.Hash
}

// canonicalValue reads the next value. Its result is good until the scanner is used again.
func (s *scanner) canonicalValue() ([]byte, error) {
	if len(s.body) > maxCanonicalBody {
		return nil, syntaxError{cause: "JSON of over 1 GiB cannot be compared", pastLimit: true}
	}
	// Room for the worst case at once costs less than growing towards it.
	c := &s.canonical
	c.Decoder, c.out = &s.Decoder, slices.Grow(c.out[:0], len(s.body)+len(s.body)/12)
	c.members = slices.Grow(c.members[:0], min(bytes.Count(s.body, []byte(`"`))/2, len(s.body)/len(`"":0,`)+1))
	err := c.value()
	return c.out, err
}

func (c *canonical) value() error {
	switch c.PeekKind() {
	case '{':
		return c.object()
	case '[':
		c.out = append(c.out, '[')
		err := eachItem(c.Decoder, c.value)
		c.out = append(c.out, ']')
		return err
	case '"':
		return c.text()
	}
	raw, err := c.ReadValue()
	c.out = append(append(c.out, raw...), ',')
	return err
}

func (c *canonical) text() error {
	raw, err := c.ReadValue()
	if err != nil {
		return err
	}
	if c.scratch, err = jsontext.AppendUnquote(c.scratch[:0], raw); err != nil {
		c.out = digest.Append(append(c.out, '?'), []byte(raw)) // bad UTF-8, kept apart from other bad UTF-8
		return nil
	}
	c.out = digest.Append(append(c.out, '"'), c.scratch)
	return nil
}

func (c *canonical) object() error {
	start, first := len(c.out), len(c.members)
	if err := eachItem(c.Decoder, c.member); err != nil {
		return err
	}
	// Of names that differ only in case Gin binds the last, so those keep their order.
	members := c.members[first:]
	slices.SortFunc(members, func(a, b uint32) int {
		x, _ := cutText(c.out[a:])
		y, _ := cutText(c.out[b:])
		return cmp.Or(compareFolded(x, y), cmp.Compare(a, b))
	})
	large := len(c.out)-start+len("{}") > maxInlineObject
	c.scratch = append(c.scratch[:0], '{')
	for _, at := range members {
		member := c.out[at : len(c.out)-len(skip(skip(c.out[at:])))]
		if large && len(c.scratch)+len(member) > hashBuffer {
			c.hash.Write(c.scratch)
			c.hash.Write(member)
			c.scratch, member = c.scratch[:0], nil
		}
		c.scratch = append(c.scratch, member...)
	}
	c.scratch = append(c.scratch, '}')
	if large {
		c.hash.Write(c.scratch)
		c.scratch = c.hash.Sum(append(c.scratch[:0], '#'))
		c.hash.Reset()
	}
	c.out, c.members = append(c.out[:start], c.scratch...), c.members[:first]
	return nil
}

func (c *canonical) member() error {
	c.members = append(c.members, uint32(len(c.out)))
	if err := c.text(); err != nil {
		return err
	}
	return c.value()
}

// cutText returns the content of the canonical string that form starts with, and what follows it.
func cutText(form []byte) (content, rest []byte) {
	size, at := 0, 1
	for ; form[at] != ':'; at++ {
		size = 10*size + int(form[at]-'0')
	}
	return form[at+1 : at+1+size], form[at+1+size:]
}

// skip returns what follows the canonical value that form starts with.
func skip(form []byte) []byte {
	switch form[0] {
	case '"', '?':
		_, rest := cutText(form)
		return rest
	case '#':
		return form[1+sha256.Size:]
	case '[', '{':
		rest := form[1:]
		for rest[0] != ']' && rest[0] != '}' {
			rest = skip(rest)
		}
		return rest[1:]
	}
	return form[bytes.IndexByte(form, ',')+1:]
}

func compareFolded(a, b []byte) int {
	for len(a) > 0 && len(b) > 0 {
		x, sizeX := utf8.DecodeRune(a)
		y, sizeY := utf8.DecodeRune(b)
		if x != y {
			if order := cmp.Compare(fold(x), fold(y)); order != 0 {
				return order
			}
		}
		a, b = a[sizeX:], b[sizeY:]
	}
	return len(a) - len(b)
}

func fold(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }
