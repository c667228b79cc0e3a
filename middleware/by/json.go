package by

import (
	"bytes"
	"strconv"

	"github.com/gin-gonic/gin/binding"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ginonce/ginonce/internal/http/refusal"
)

// JSON reads a field of a JSON body by its dotted path, such as "order.id" or
// "items.0.sku". A * stands for every element of an array and gives up to 1,000
// values, which only dedup takes.
//
// Like Gin's binding, it ignores the Content-Type and the case of names. 42, 42.0
// and "42" are one value, and no number is rounded. An object or array goes by its
// meaning, as in [Body].
func JSON(path string) Key { return field("JSON", path, binding.JSON, findJSON) }

// finder collects the values at a path. It reads to the end, because a later member may contradict an earlier one.
type finder struct {
	*scanner
	collector
}

func findJSON(body []byte, steps []string, subject string) ([]string, error) {
	f := finder{collector: collector{subject: subject}}
	err := scan(body, func(s *scanner) error {
		f.scanner = s
		return f.walk(steps)
	})
	return f.values, err
}

func (f *finder) walk(steps []string) error {
	switch kind := f.PeekKind(); {
	case len(steps) == 0:
		value, err := f.leaf()
		if err != nil {
			return err
		}
		return f.add(value)
	case kind == '{':
		return f.walkObject(steps)
	case kind == '[':
		return f.walkArray(steps)
	}
	if err := f.SkipValue(); err != nil {
		return err
	}
	return f.add("")
}

func (f *finder) walkObject(steps []string) error {
	found := false
	err := f.eachItem(func() error {
		quoted, err := f.ReadValue()
		if err != nil {
			return err
		}
		f.scratch, _ = jsontext.AppendUnquote(f.scratch[:0], quoted) // mangles bad UTF-8 as Gin does
		if steps[0] == every || !bytes.EqualFold(f.scratch, []byte(steps[0])) {
			return f.SkipValue()
		}
		if found {
			return f.ambiguous(steps[0])
		}
		found = true
		return f.walk(steps[1:])
	})
	if err != nil || found {
		return err
	}
	return f.add("")
}

func (f *finder) walkArray(steps []string) error {
	wanted, err := strconv.Atoi(steps[0])
	if err != nil {
		wanted = -1
	}
	index := -1
	err = f.eachItem(func() error {
		index++
		if steps[0] == every || index == wanted {
			return f.walk(steps[1:])
		}
		return f.SkipValue()
	})
	if err != nil || steps[0] == every || 0 <= wanted && wanted <= index {
		return err
	}
	return f.add("")
}

func (f *finder) leaf() (string, error) {
	if kind := f.PeekKind(); kind == '{' || kind == '[' {
		form, err := f.canonicalValue()
		if err != nil || len(form) == len("{}") {
			return "", err
		}
		return digestOf("json", form), nil
	}
	raw, err := f.ReadValue()
	switch {
	case err != nil, raw.Kind() == 'n':
		return "", err
	case raw.Kind() == '0':
		return plainNumber(string(raw)), nil
	case raw.Kind() != '"':
		return string(raw), nil
	}
	text, err := jsontext.AppendUnquote(f.scratch[:0], raw)
	if err != nil {
		return "", refusal.Invalid(f.subject, "it is not valid UTF-8, so different values would be taken for one")
	}
	return string(text), nil
}
