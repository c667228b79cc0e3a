package by

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin/binding"

	"github.com/ginonce/ginonce/internal/digest"
)

// XML reads an element of an XML body by its dotted path below the root, with the rules
// of [JSON]. After a repeated element's name, a number or * chooses among its repeats, as
// in "item.0.sku". Namespaces and the space around a value do not count.
//
// The body must be UTF-8. No entity is expanded but XML's own five.
func XML(path string) Key { return field("XML", path, binding.XML, findXML) }

// xmlFinder collects the values at a path. It reads to the end, because a later element may contradict an earlier one.
type xmlFinder struct {
	collector
	decoder *xml.Decoder
	depth   int
}

func findXML(body []byte, steps []string, subject string) ([]string, error) {
	f := xmlFinder{collector: collector{subject: subject}, decoder: xml.NewDecoder(bytes.NewReader(body))}
	for hasRoot := false; ; {
		token, err := f.next()
		switch token := token.(type) {
		case xml.CharData:
			if len(bytes.TrimSpace(token)) > 0 {
				err = syntaxError{cause: "the body is not XML: it has text outside an element"}
			}
		case xml.StartElement:
			if hasRoot {
				return nil, syntaxError{cause: "the body goes on after its root element"}
			}
			hasRoot, err = true, f.walk(steps)
		}
		if errors.Is(err, io.EOF) {
			return f.values, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

func (f *xmlFinder) next() (xml.Token, error) {
	token, err := f.decoder.Token()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, syntaxError{cause: fmt.Sprintf("the body is not XML in UTF-8: %.200s", err)}
	}
	switch token.(type) {
	case xml.StartElement:
		f.depth++
	case xml.EndElement:
		f.depth--
	}
	if f.depth > maxDepth {
		return nil, syntaxError{cause: fmt.Sprintf("the body is nested more than %d deep", maxDepth)}
	}
	return token, err
}

// inside visits the tokens of the element that has just started. A visit may consume a child.
func (f *xmlFinder) inside(visit func(xml.Token) error) error {
	for depth := f.depth; ; {
		token, err := f.next()
		if err != nil || f.depth < depth {
			return err
		}
		if err := visit(token); err != nil {
			return err
		}
	}
}

func (f *xmlFinder) walk(steps []string) error {
	if len(steps) == 0 {
		return f.leaf()
	}
	name, choice, rest := steps[0], "", steps[1:]
	if len(rest) > 0 && (rest[0] == every || strings.Trim(rest[0], "0123456789") == "") {
		choice, rest = rest[0], rest[1:]
	}
	childDepth, repeats, before := f.depth+1, 0, len(f.values)
	err := f.inside(func(token xml.Token) error {
		child, ok := token.(xml.StartElement)
		if !ok || f.depth != childDepth || !strings.EqualFold(child.Name.Local, name) {
			return nil
		}
		repeats++
		switch {
		case choice == "" && repeats > 1:
			return f.ambiguous(name)
		case choice == "", choice == every, choice == strconv.Itoa(repeats-1):
			return f.walk(rest)
		}
		return nil
	})
	if err != nil || len(f.values) > before {
		return err
	}
	return f.add("")
}

// leaf takes an element's text. One with children goes by their names, attributes and texts, in order.
func (f *xmlFinder) leaf() error {
	var text, structure []byte
	mark := func(sign byte, parts ...string) {
		structure, text = append(digest.Append(structure, bytes.TrimSpace(text)), sign), text[:0]
		for _, part := range parts {
			structure = digest.Append(structure, part)
		}
	}
	err := f.inside(func(token xml.Token) error {
		switch token := token.(type) {
		case xml.CharData:
			text = append(text, token...)
		case xml.StartElement:
			mark('<', token.Name.Local)
			for _, attribute := range token.Attr {
				mark('=', attribute.Name.Local, attribute.Value)
			}
		case xml.EndElement:
			mark('>')
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case structure == nil:
		return f.add(string(bytes.TrimSpace(text)))
	}
	mark('>')
	return f.add(digestOf("xml", structure))
}
