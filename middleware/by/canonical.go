package by

import (
	"bytes"
	"cmp"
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

// member is where an object's name and value lie in scanner.out.
type member struct{ start, end uint32 }

// canonicalValue rewrites the next value so that member order, spacing and escapes do not count.
// Numbers stay as written: 1.0 fails where 1 binds, and the correction is another request.
// Its result is good until the scanner is used again.
func (s *scanner) canonicalValue() ([]byte, error) {
	if len(s.body) > maxCanonicalBody {
		return nil, syntaxError{cause: "JSON of over 1 GiB cannot be compared", pastLimit: true}
	}
	// Room for the worst case at once costs less than growing towards it.
	s.out = slices.Grow(s.out[:0], len(s.body)+len(s.body)/12)
	s.members = slices.Grow(s.members[:0], min(bytes.Count(s.body, []byte(`"`))/2, len(s.body)/len(`"":0,`)+1))
	err := s.value()
	return s.out, err
}

func (s *scanner) value() error {
	switch s.PeekKind() {
	case '{':
		return s.object()
	case '[':
		s.out = append(s.out, '[')
		err := s.eachItem(s.value)
		s.out = append(s.out, ']')
		return err
	case '"':
		return s.text()
	}
	raw, err := s.ReadValue()
	s.out = append(append(s.out, raw...), ',')
	return err
}

func (s *scanner) text() error {
	raw, err := s.ReadValue()
	if err != nil {
		return err
	}
	if s.scratch, err = jsontext.AppendUnquote(s.scratch[:0], raw); err != nil {
		s.out = digest.Append(append(s.out, '?'), []byte(raw)) // bad UTF-8, kept apart from other bad UTF-8
		return nil
	}
	s.out = digest.Append(append(s.out, '"'), s.scratch)
	return nil
}

func (s *scanner) object() error {
	start, first := len(s.out), len(s.members)
	if err := s.eachItem(s.member); err != nil {
		return err
	}
	// Of names that differ only in case Gin binds the last, so those keep their order.
	members := s.members[first:]
	slices.SortFunc(members, func(a, b member) int {
		return cmp.Or(compareFolded(s.nameOf(a), s.nameOf(b)), cmp.Compare(a.start, b.start))
	})
	large := len(s.out)-start+len("{}") > maxInlineObject
	s.scratch = append(s.scratch[:0], '{')
	for _, m := range members {
		text := s.out[m.start:m.end]
		if large && len(s.scratch)+len(text) > hashBuffer {
			s.hash.Write(s.scratch)
			s.hash.Write(text)
			s.scratch, text = s.scratch[:0], nil
		}
		s.scratch = append(s.scratch, text...)
	}
	s.scratch = append(s.scratch, '}')
	if large {
		s.hash.Write(s.scratch)
		s.scratch = s.hash.Sum(append(s.scratch[:0], '#'))
		s.hash.Reset()
	}
	s.out, s.members = append(s.out[:start], s.scratch...), s.members[:first]
	return nil
}

func (s *scanner) member() error {
	start := len(s.out)
	if err := s.text(); err != nil {
		return err
	}
	err := s.value()
	s.members = append(s.members, member{uint32(start), uint32(len(s.out))})
	return err
}

// nameOf reads what text has written: a mark, a length, a colon and the name.
func (s *scanner) nameOf(m member) []byte {
	size, at := uint32(0), m.start+1
	for ; s.out[at] != ':'; at++ {
		size = 10*size + uint32(s.out[at]-'0')
	}
	return s.out[at+1:][:size]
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
