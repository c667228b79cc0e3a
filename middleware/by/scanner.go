package by

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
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
	body      []byte
	source    bytes.Buffer
	canonical canonical
}

var scanners = sync.Pool{New: func() any { return &scanner{canonical: canonical{hash: sha256.New()}} }}

// maxPooledBody keeps one large request's buffers from staying for good.
const maxPooledBody = 64 << 10

// scan has read consume the one JSON value in body. It is as lenient as Gin's decoder.
func scan(body []byte, read func(*scanner) error) error {
	d, _ := scanners.Get().(*scanner)
	if len(body) <= maxPooledBody {
		defer scanners.Put(d)
	}
	d.body = body
	d.source = *bytes.NewBuffer(body)
	d.Reset(&d.source, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	err := read(d)
	if err == nil {
		if len(bytes.Trim(body[d.InputOffset():], " \t\r\n")) > 0 {
			return syntaxError{cause: fmt.Sprintf("the body goes on after its JSON value, at byte %d", d.InputOffset())}
		}
		return nil
	}
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok:
		return err
	case d.StackDepth() >= maxDepth:
		return syntaxError{cause: fmt.Sprintf("the body is nested more than %d deep", maxDepth), pastLimit: true}
	case errors.Is(err, io.ErrUnexpectedEOF):
		return syntaxError{cause: "the body's JSON is cut short"}
	}
	return syntaxError{cause: fmt.Sprintf("the body is not JSON in UTF-8: %v at byte %d", syntax.Err, syntax.ByteOffset)}
}

// eachItem calls item until the object or array that starts at d has ended.
func eachItem(d *jsontext.Decoder, item func() error) error {
	if _, err := d.ReadToken(); err != nil {
		return err
	}
	for kind := d.PeekKind(); kind != '}' && kind != ']'; kind = d.PeekKind() {
		if err := item(); err != nil {
			return err
		}
	}
	_, err := d.ReadToken()
	return err
}
