package by

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/gin-gonic/gin/binding"

	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/http/refusal"
)

const every = "*"

// field is a key that find reads from a body in the named language.
func field(language, path string, own binding.Binding, find func(body []byte, steps []string, subject string) ([]string, error)) Key {
	steps := strings.Split(path, ".")
	if slices.Contains(steps, "") {
		return Key{keys.Invalid("by.%s(%q): the path has an empty step", language, path)}
	}
	subject := describe(language+" field", path)
	return Key{keys.NewList(subject, slices.Contains(steps, every), func(r *keys.Source) ([]string, error) {
		body, err := r.Text()
		if err != nil || len(bytes.TrimSpace(body)) == 0 {
			return nil, err
		}
		values, err := find(body, steps, subject)
		if syntax, ok := errors.AsType[syntaxError](err); ok {
			return nil, refusal.Invalid(subject, syntax.Error()+hint(r))
		}
		switch declared := defaultBinding(r); {
		case err != nil, len(values) == 0, declared == own, declared == binding.JSON: // no other language passes for JSON
		case declared == binding.Form:
			err = checkForm(r, subject, steps[len(steps)-1], values)
		default:
			err = refusal.Invalid(subject, "it is ambiguous, since the body is "+language+" but declared as something else"+hint(r))
		}
		return values, err
	})}
}

var separators = strings.NewReplacer("_", "", "-", "")

// checkForm refuses a body in which ShouldBind, taking it for a form, could find another value.
func checkForm(r *keys.Source, subject, name string, values []string) error {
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

// hint repeats the headers that most often explain why a body cannot be read.
func hint(r *keys.Source) string {
	var text string
	for _, name := range []string{"Content-Type", "Content-Encoding"} {
		if value := r.C.GetHeader(name); value != "" && value != "application/json" {
			text += fmt.Sprintf(" (%s is %.80q)", name, value)
		}
	}
	return text
}

// collector holds the values at a path.
type collector struct {
	subject string
	values  []string
}

// add takes a value, or "" for one that is missing.
func (c *collector) add(value string) error {
	c.values = append(c.values, value)
	if len(c.values) > keys.MaxValues {
		return keys.TooMany(c.subject)
	}
	return nil
}

func (c *collector) ambiguous(name string) error {
	return refusal.Invalid(c.subject, fmt.Sprintf("it is ambiguous, since %q is there more than once, whatever the case", name))
}
