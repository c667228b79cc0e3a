package by

import (
	"cmp"
	"crypto/sha256"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ginonce/ginonce/internal/digest"
)

// maxInlineObject is the size above which an object gives way to its hash, so that
// sorting the objects around it does not move its bytes again.
const maxInlineObject = 128

// canonical rewrites JSON so that member order, spacing and escapes do not count.
// Numbers stay as written: 1.0 fails where 1 binds, and the correction is another request.
type canonical struct {
	*jsontext.Decoder
	out     []byte
	members []member // of the objects that are open
	scratch []byte
}

// member is a span of out.
type member struct{ start, name, value, end int }

// canonicalValue reads the next value. Its result is good until the scanner is used again.
func (s *scanner) canonicalValue() ([]byte, error) {
	c := &s.canonical
	c.Decoder, c.out, c.members = &s.Decoder, c.out[:0], c.members[:0]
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
		_, err := c.text()
		return err
	}
	raw, err := c.ReadValue()
	c.out = append(append(c.out, raw...), ',')
	return err
}

// text writes a string, and returns how many bytes at the end of out are its content.
func (c *canonical) text() (size int, err error) {
	raw, err := c.ReadValue()
	if err != nil {
		return 0, err
	}
	if c.scratch, err = jsontext.AppendUnquote(c.scratch[:0], raw); err != nil {
		c.out = digest.Append(append(c.out, '?'), []byte(raw)) // bad UTF-8, kept apart from other bad UTF-8
		return len(raw), nil
	}
	c.out = digest.Append(append(c.out, '"'), c.scratch)
	return len(c.scratch), nil
}

func (c *canonical) object() error {
	start, first := len(c.out), len(c.members)
	if err := eachItem(c.Decoder, c.member); err != nil {
		return err
	}
	// Of names that differ only in case Gin binds the last, so those keep their order.
	members := c.members[first:]
	slices.SortFunc(members, func(a, b member) int {
		return cmp.Or(compareFolded(c.out[a.name:a.value], c.out[b.name:b.value]), a.start-b.start)
	})
	c.scratch = append(c.scratch[:0], '{')
	for _, m := range members {
		c.scratch = append(c.scratch, c.out[m.start:m.end]...)
	}
	c.scratch = append(c.scratch, '}')
	if len(c.scratch) > maxInlineObject {
		sum := sha256.Sum256(c.scratch)
		c.scratch = append(append(c.scratch[:0], '#'), sum[:]...)
	}
	c.out, c.members = append(c.out[:start], c.scratch...), c.members[:first]
	return nil
}

func (c *canonical) member() error {
	m := member{start: len(c.out)}
	size, err := c.text()
	if err != nil {
		return err
	}
	m.name, m.value = len(c.out)-size, len(c.out)
	err = c.value()
	m.end = len(c.out)
	if len(c.members) == cap(c.members) {
		c.members = slices.Grow(c.members, len(c.members)+8) // append's small steps would cost a wide object dear
	}
	c.members = append(c.members, m)
	return err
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
