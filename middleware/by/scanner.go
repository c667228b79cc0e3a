package by

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// maxDepth is where jsontext stops, as Gin's decoder does.
const maxDepth = 10_000

// syntaxError says why a body is not JSON, or not XML.
type syntaxError struct {
	cause     string
	pastLimit bool
}

func (e syntaxError) Error() string { return e.cause }

// scanner is a decoder and the buffers that go with it.
type scanner struct {
	jsontext.Decoder
	body    []byte
	source  bytes.Buffer
	scratch []byte

	out     []byte   // the canonical form so far
	members []member // of its open objects
	hash    hash.Hash
}

var scanners = sync.Pool{New: func() any { return &scanner{hash: sha256.New()} }}

// maxPooledBody keeps one large request's buffers from staying for good.
const maxPooledBody = 64 << 10

// scan has read consume the one JSON value in body. It is as lenient as Gin's decoder.
func scan(body []byte, read func(*scanner) error) error {
	s, _ := scanners.Get().(*scanner)
	if len(body) <= maxPooledBody {
		defer scanners.Put(s)
	}
	s.body = body
	s.source = *bytes.NewBuffer(body)
	s.Reset(&s.source, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	err := read(s)
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case err == nil && len(bytes.Trim(body[s.InputOffset():], " \t\r\n")) > 0:
		return syntaxError{cause: fmt.Sprintf("the body goes on after its JSON value, at byte %d", s.InputOffset())}
	case !ok:
		return err
	case s.StackDepth() >= maxDepth:
		return syntaxError{cause: fmt.Sprintf("the body is nested more than %d deep", maxDepth), pastLimit: true}
	case errors.Is(err, io.ErrUnexpectedEOF):
		return syntaxError{cause: "the body's JSON is cut short"}
	}
	return syntaxError{cause: fmt.Sprintf("the body is not JSON in UTF-8: %v at byte %d", syntax.Err, syntax.ByteOffset)}
}

// eachItem calls item until the object or array that comes next has ended.
func (s *scanner) eachItem(item func() error) error {
	if _, err := s.ReadToken(); err != nil {
		return err
	}
	for kind := s.PeekKind(); kind != '}' && kind != ']'; kind = s.PeekKind() {
		if err := item(); err != nil {
			return err
		}
	}
	_, err := s.ReadToken()
	return err
}
