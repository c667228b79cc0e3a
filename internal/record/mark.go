package record

import (
	"errors"
	"fmt"
	"reflect"
)

// mark is the application's word on the call that returned an error.
type mark struct {
	error
	effect Effect
}

func (m *mark) Unwrap() error { return m.error }

// Mark returns err with the word that its call had that effect. It is nil for nil.
func Mark(effect Effect, err error) error {
	if err == nil {
		return nil
	}
	return &mark{Usable(err), effect}
}

// EffectOf returns what the outermost mark of err says, or Unknown. It does not look into joined errors: one
// harmless failure says nothing of the others.
func EffectOf(err error) Effect {
	for ; err != nil; err = errors.Unwrap(err) {
		if m, ok := err.(*mark); ok { //nolint:errorlint // errors.As would enter joined errors
			return m.effect
		}
	}
	return Unknown
}

// Unmark is for an error that leaves its call. Outer work that passes the error on has said nothing of its own effect.
func Unmark(err error) error {
	if EffectOf(err) == Unknown {
		return err
	}
	return Mark(Unknown, err)
}

// Usable returns the application's error, unless that is a nil pointer, whose methods would panic.
func Usable(err error) error {
	if v := reflect.ValueOf(err); v.Kind() == reflect.Pointer && v.IsNil() {
		return fmt.Errorf("the error is a nil %T; to succeed, return a plain nil", err)
	}
	return err
}
