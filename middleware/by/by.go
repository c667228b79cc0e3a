// Package by derives a guard's key from a request.
//
// A key has the value that Gin's binding will give the handler, or the request is refused as ambiguous. Values reach
// the store, logs and metrics only as a digest, unless the guard is asked for a note.
//
// The body is read once, only if a key needs it, and the handler still gets all of it. A byte order mark is skipped.
// Reading a key takes at most twice the memory of Gin's own binding of that body.
//
// Text is not parsed. So 42 and 042 in a path, query, form or JSON string are two keys, though Gin may bind both to
// one integer. [Map] can give such values one spelling.
//
// # Refusals
//
// A missing, null or empty value gets 400 key_missing, so it is never a key that requests share. A body over the
// guard's WithMaxBody gets 413. These get 400 key_invalid:
//
//   - a body that the key cannot read, or that is nested more than 10,000 deep;
//   - a JSON value that is not UTF-8, or more than 1,000 values;
//   - a JSON name that is given twice, in any case of letters;
//   - a header, query or form name with differing values, or a query and a form body that disagree;
//   - JSON whose Content-Type would make ShouldBind read something else.
//
// If earlier middleware has drained the body, the request gets 500 misconfigured and a log line. Calling
// ShouldBindBodyWith or PostForm before the guard is fine.
package by

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/http/refusal"
	"github.com/ginonce/ginonce/middleware"
)

// Key reads one or more values from a request. If it was built from nonsense, such
// as an empty name, the guard that is given it panics at start-up.
type Key struct{ recipe }

type recipe = keys.Key

// Header reads a request header.
func Header(name string) Key {
	canonical := http.CanonicalHeaderKey(name)
	return named("Header", "header", name, func(r *keys.Source, subject string) (string, error) {
		if canonical == "Host" { // net/http moves it out of the header
			return r.HTTP.Host, nil
		}
		return keys.Single(subject, r.HTTP.Header[canonical])
	})
}

// Param reads a path parameter.
func Param(name string) Key {
	return named("Param", "path parameter", name, func(r *keys.Source, _ string) (string, error) {
		return r.C.Param(name), nil
	})
}

// Value reads a string, number or [fmt.Stringer] that earlier middleware set with
// c.Set. If none did, that is the application's mistake: a 500 and a log line.
func Value(name string) Key {
	return named("Value", "value", name, func(r *keys.Source, _ string) (string, error) {
		value, _ := r.C.Get(name)
		text, err := render(reflect.ValueOf(value))
		if err != nil {
			return "", fmt.Errorf("by.Value(%q): %w", name, err)
		}
		return text, nil
	})
}

// render prefers a string or number to its String method, which may mask it.
func render(v reflect.Value) (string, error) {
	switch {
	case !v.IsValid(), v.Kind() == reflect.Pointer && v.IsNil():
		return "", errors.New("no earlier middleware has set it; mount the guard after authentication")
	case v.Kind() == reflect.String:
		return v.String(), nil
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), nil
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), nil
	case v.CanFloat():
		return strconv.FormatFloat(v.Float(), 'f', -1, v.Type().Bits()), nil
	}
	if v.Kind() == reflect.Pointer {
		if text, err := render(v.Elem()); err == nil {
			return text, nil
		}
	}
	if stringer, ok := reflect.TypeAssert[fmt.Stringer](v); ok {
		return stringer.String(), nil
	}
	return "", fmt.Errorf("want a string, a number or a fmt.Stringer, got %v", v.Type())
}

// Const is the same value for every request.
func Const(value string) Key {
	return named("Const", "constant", value, func(*keys.Source, string) (string, error) { return value, nil })
}

// Func computes a value. It may read the body, which the handler still gets whole.
//
// An error, such as a database's, goes only to the log, and the client gets 503 store_unavailable. To blame the
// request, return a [*middleware.Problem], which the client gets. Its Status is 400 and its Code key_invalid unless you
// set others, so a Detail is enough. [http.ErrNoCookie] is such a 400 too.
func Func(fn func(*gin.Context) (string, error)) Key {
	if fn == nil {
		return Key{keys.Invalid("by.Func: the function is nil")}
	}
	const subject = "the request's key"
	return Key{keys.New(subject, func(r *keys.Source) (value string, err error) {
		unreadable := r.PreserveBody(func() { value, err = fn(r.C) })
		r.C.Request.Body = r.HTTP.Body // fn may have put a copy of the request in its place
		r.HTTP = r.C.Request
		if unreadable != nil {
			return "", unreadable
		}
		if err != nil {
			return "", funcError(subject, err)
		}
		return value, nil
	})}
}

// funcError keeps err's text from the client, unless it is meant for the client.
func funcError(subject string, err error) error {
	if problem, _ := errors.AsType[*middleware.Problem](err); problem != nil {
		return refusal.Completed(*problem)
	}
	if errors.Is(err, http.ErrNoCookie) {
		return refusal.Invalid(subject, "its cookie is missing")
	}
	return keys.FuncError{Cause: err}
}

// Join combines keys, so that requests match only if all parts do. Parts with
// several values give every combination.
func Join(parts ...Key) Key {
	joined := make([]keys.Key, len(parts))
	for i, part := range parts {
		joined[i] = part.recipe
	}
	return Key{keys.Join(joined)}
}

// Map passes each of key's values through fn; for a [Join], those of each part.
func Map(key Key, fn func(string) string) Key {
	if fn == nil {
		return Key{keys.Invalid("by.Map: the function is nil")}
	}
	return Key{keys.Map(key.recipe, fn)}
}

// Fold trims and lower-cases key's values, as suits email addresses.
func Fold(key Key) Key {
	return Map(key, func(value string) string { return strings.ToLower(strings.TrimSpace(value)) })
}

func named(constructor, noun, name string, read func(r *keys.Source, subject string) (string, error)) Key {
	if name == "" {
		return Key{keys.Invalid("by.%s: its argument is empty", constructor)}
	}
	subject := describe(noun, name)
	return Key{keys.New(subject, func(r *keys.Source) (string, error) { return read(r, subject) })}
}

func describe(noun, name string) string { return fmt.Sprintf("the %s %q", noun, name) }
