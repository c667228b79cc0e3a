// Package keys is the side of by.Key that only the guards see.
package keys

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/http/refusal"
)

// MaxValues is the most values that one key gives.
const MaxValues = 1000

// Reader gives a key's values. Its error is a *middleware.Problem, a FuncError, or else a
// mistake of the application's.
type Reader func(*Source) ([]string, error)

// FuncError is a failure of the application's own function for a key. A retry may succeed.
type FuncError struct{ Cause error }

func (e FuncError) Error() string { return fmt.Sprint("by.Func: ", e.Cause) }

// Key is a recipe for reading values from a request.
type Key struct {
	subject string // what refusals call it
	several bool
	read    Reader
	readOne func(*Source) (string, error) // the same without a list, if it has one value
	parts   []Key                         // of a Join
	err     error                         // why it cannot be used
}

func (k Key) self() Key { return k }

// Of returns the Key that a by.Key embeds.
func Of(public interface{ self() Key }) Key { return public.self() }

// New returns a key with one value.
func New(subject string, read func(*Source) (string, error)) Key {
	return Key{subject: subject, readOne: read, read: func(r *Source) ([]string, error) {
		value, err := read(r)
		return []string{value}, err
	}}
}

// NewList returns a key that may have several values, if several is set.
func NewList(subject string, several bool, read Reader) Key {
	return Key{subject: subject, several: several, read: read}
}

// Invalid returns a key that a guard's constructor will refuse.
func Invalid(format string, args ...any) Key { return Key{err: fmt.Errorf(format, args...)} }

// Check says why k cannot serve a guard, if it cannot.
func Check(k Key, allowSeveral bool) error {
	switch {
	case k.err != nil:
		return k.err
	case k.read == nil:
		return errors.New("it is the zero by.Key")
	case k.several && !allowSeveral:
		return errors.New("a path with * gives several values, which only dedup takes")
	}
	return nil
}

// Values returns at least one value, and no empty one.
func Values(k Key, r *Source) ([]string, error) {
	values, err := k.read(r)
	if err != nil {
		return nil, err
	}
	if len(values) == 0 || slices.Contains(values, "") {
		return nil, refusal.Missing(k.subject)
	}
	return values, nil
}

// Value is Values for a key with one.
func Value(k Key, r *Source) (string, error) {
	if k.readOne != nil {
		value, err := k.readOne(r)
		if err == nil && value == "" {
			return "", refusal.Missing(k.subject)
		}
		return value, err
	}
	values, err := Values(k, r)
	if err != nil {
		return "", err
	}
	return values[0], nil
}

// Map passes each value through fn; for a Join, each part's.
func Map(k Key, fn func(string) string) Key {
	if err := Check(k, true); err != nil {
		return Key{err: err}
	}
	if k.parts != nil {
		parts := make([]Key, len(k.parts))
		for i, part := range k.parts {
			parts[i] = Map(part, fn)
		}
		return Join(parts)
	}
	return NewList(k.subject, k.several, func(r *Source) ([]string, error) {
		values, err := Values(k, r)
		for i := range values {
			values[i] = fn(values[i])
		}
		return values, err
	})
}

// Join gives every combination of its parts' values.
func Join(parts []Key) Key {
	if len(parts) == 0 {
		return Invalid("there is no key to join")
	}
	if len(parts) == 1 {
		return parts[0]
	}
	joined := Key{parts: slices.Clone(parts)}
	for _, part := range parts {
		if err := Check(part, true); err != nil {
			return Key{err: err}
		}
		joined.several = joined.several || part.several
	}
	joined.read = joined.combine
	return joined
}

func (k Key) combine(r *Source) ([]string, error) {
	combined := []string{""}
	for _, part := range k.parts {
		values, err := Values(part, r)
		if err != nil {
			return nil, err
		}
		slices.Sort(values)
		values = slices.Compact(values)
		if len(combined)*len(values) > MaxValues {
			return nil, TooMany(part.subject)
		}
		combined = extend(combined, values...)
	}
	return combined, nil
}

// Joined returns the value of a Join whose parts have these values.
func Joined(parts []string) string {
	combined := []string{""}
	for _, value := range parts {
		combined = extend(combined, value)
	}
	return combined[0]
}

// extend returns every combination of a Join's first parts with each value of its next.
func extend(combined []string, values ...string) []string {
	longer := make([]string, 0, len(combined)*len(values))
	for _, value := range values {
		name := digest.Hex(value) // a long value must not be copied into each combination
		for _, start := range combined {
			longer = append(longer, start+name)
		}
	}
	return longer
}

// TooMany refuses a key with more than MaxValues values.
func TooMany(subject string) error {
	return refusal.Invalid(subject, fmt.Sprintf("it gives more than %d values", MaxValues))
}

// Single returns the one value of a name that may be repeated. Gin takes the first
// for a struct and the last for a map, so differing values have no answer.
func Single(subject string, values []string) (string, error) {
	if len(values) == 0 {
		return "", nil
	}
	if slices.ContainsFunc(values, func(v string) bool { return v != values[0] }) {
		return "", refusal.Invalid(subject, "it is ambiguous, being given more than once with different values")
	}
	return values[0], nil
}
