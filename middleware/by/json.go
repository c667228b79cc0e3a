package by

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin/binding"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/http/refusal"
)

const every = "*"

// JSON reads a field of a JSON body by its dotted path, such as "order.id" or
// "items.0.sku". A * stands for every element of an array and gives up to 1,000
// values, which only dedup takes.
//
// Like Gin's binding, it ignores the Content-Type and the case of names. 42, 42.0
// and "42" are one value, and no number is rounded. An object or array goes by its
// meaning, as in [Body].
func JSON(path string) Key {
	steps := strings.Split(path, ".")
	if slices.Contains(steps, "") {
		return Key{keys.Flawed("by.JSON(%q): the path has an empty step", path)}
	}
	subject := describe("JSON field", path)
	return Key{keys.NewList(subject, slices.Contains(steps, every), func(r *keys.Source) ([]string, error) {
		body, err := r.Body()
		if err != nil {
			return nil, err
		}
		values, err := find(body, steps, subject)
		if syntax, ok := errors.AsType[syntaxError](err); ok {
			return nil, refusal.Invalid(subject, syntax.Error()+hint(r))
		}
		if err == nil && len(values) > 0 && defaultBinding(r) != binding.JSON {
			err = checkOtherBinding(r, subject, steps[len(steps)-1], values)
		}
		return values, err
	})}
}

var separators = strings.NewReplacer("_", "", "-", "")

// checkOtherBinding refuses JSON in which ShouldBind, going by the Content-Type, could find another value.
func checkOtherBinding(r *keys.Source, subject, name string, values []string) error {
	if defaultBinding(r) != binding.Form {
		return refusal.Invalid(subject, "it is ambiguous, since the body is JSON but declared as something else"+hint(r))
	}
	form, err := parseForm(r)
	if form == nil {
		return err
	}
	for _, fields := range []url.Values{form.PostForm, r.HTTP.URL.Query()} {
		for field, others := range fields {
			// Without a form tag, order_id is bound from OrderID.
			if strings.EqualFold(separators.Replace(field), separators.Replace(name)) {
				if _, err := keys.Single(subject, slices.Concat(values, others)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// hint repeats the headers that most often explain why a body is not JSON.
func hint(r *keys.Source) string {
	var text string
	for _, name := range []string{"Content-Type", "Content-Encoding"} {
		if value := r.C.GetHeader(name); value != "" && value != "application/json" {
			text += fmt.Sprintf(" (%s is %.80q)", name, value)
		}
	}
	return text
}

// finder collects the values at a path. It reads to the end, because a later member may contradict an earlier one.
type finder struct {
	*scanner
	subject string
	values  []string
	name    []byte
}

func find(body []byte, steps []string, subject string) ([]string, error) {
	if len(bytes.TrimSpace(body)) == 0 {
		return nil, nil
	}
	f := finder{subject: subject}
	err := scan(body, func(d *scanner) error {
		f.scanner = d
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

// add takes a value, or "" for one that is missing.
func (f *finder) add(value string) error {
	f.values = append(f.values, value)
	if len(f.values) > keys.MaxValues {
		return keys.TooMany(f.subject)
	}
	return nil
}

func (f *finder) walkObject(steps []string) error {
	found := false
	err := eachItem(&f.Decoder, func() error {
		quoted, err := f.ReadValue()
		if err != nil {
			return err
		}
		f.name, _ = jsontext.AppendUnquote(f.name[:0], quoted) // mangles bad UTF-8 as Gin does
		if steps[0] == every || !strings.EqualFold(string(f.name), steps[0]) {
			return f.SkipValue()
		}
		if found {
			return refusal.Invalid(f.subject, fmt.Sprintf("it is ambiguous, since an object has %q more than once, whatever the case", steps[0]))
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
	err = eachItem(&f.Decoder, func() error {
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
	text, err := jsontext.AppendUnquote(f.name[:0], raw)
	if err != nil {
		return "", refusal.Invalid(f.subject, "it is not valid UTF-8, so different values would be taken for one")
	}
	return string(text), nil
}
