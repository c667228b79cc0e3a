package by

import (
	"fmt"
	"reflect"

	"github.com/ginonce/ginonce/internal/http/keys"
)

// Context reads a string, number or [fmt.Stringer] that earlier middleware put in the request's
// context with [context.WithValue]. If none did, that is the application's mistake: a 500 and a log line.
func Context(key any) Key {
	if key == nil || !reflect.ValueOf(key).Comparable() {
		return Key{keys.Invalid("by.Context: the key is nil or not comparable")}
	}
	return Key{keys.New("a value of the request's context", func(r *keys.Source) (string, error) {
		text, err := render(reflect.ValueOf(r.HTTP.Context().Value(key)))
		if err != nil {
			return "", fmt.Errorf("by.Context(%T): %w", key, err)
		}
		return text, nil
	})}
}
