package once

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"strings"
)

// A result is stored as JSON, and may be read by a later deploy whose type has changed.
// encoding/json would then give zero values without a word. So the result is encoded
// again, and compared with what was stored.

// encode returns no payload for a result that JSON would change.
func encode[T any](result T) (string, error) {
	payload, err := json.Marshal(&result)
	if err != nil {
		return "", fmt.Errorf("%w: the job is done, but its result could not be stored as JSON: %w", ErrResultUnreadable, err)
	}
	if problemsOf[T]().open && losesContent(reflect.ValueOf(&result)) {
		return "", nil
	}
	if bytes.Contains(payload, []byte(`\ufffd`)) { // how encoding/json replaces bad UTF-8
		var again T
		_ = json.Unmarshal(payload, &again) // a failure differs too
		if second, _ := json.Marshal(&again); !bytes.Equal(payload, second) {
			return "", nil
		}
	}
	return string(payload), nil
}

func decode[T any](payload string) (result T, err error) {
	var zero T
	if payload == "" {
		return zero, fmt.Errorf("%w: the job is done, but its result could not be stored", ErrResultUnreadable)
	}
	err = json.Unmarshal([]byte(payload), &result)
	var again []byte
	if err == nil {
		again, err = json.Marshal(&result)
	}
	if err == nil && string(again) != payload {
		err = compare(parse(payload), parse(string(again)), reflect.TypeFor[T](), "the result")
	}
	if err != nil {
		return zero, fmt.Errorf("%w: it does not fit %v: %w", ErrResultUnreadable, reflect.TypeFor[T](), err)
	}
	return result, nil
}

func parse(payload string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(payload))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // it is known to be JSON
	return value
}

// compare says how a stored value differs from what became of it in the type t.
func compare(stored, again any, t reflect.Type, path string) error {
	t = indirect(t)
	if members, ok := stored.(map[string]any); ok && t.Kind() == reflect.Struct && !encodesItself(t) {
		kept, _ := again.(map[string]any)
		return compareFields(members, kept, t, path)
	}
	if decodesItself(t) {
		return nil
	}
	same := true
	switch stored := stored.(type) {
	case map[string]any:
		members, _ := again.(map[string]any)
		for name, value := range stored {
			if err := compare(value, members[name], elementOf(t), path+"."+name); err != nil {
				return err
			}
		}
	case []any:
		items, _ := again.([]any)
		same = len(items) == len(stored)
		for i := 0; same && i < len(items); i++ {
			if err := compare(stored[i], items[i], elementOf(t), fmt.Sprint(path, ".", i)); err != nil {
				return err
			}
		}
	case json.Number:
		number, _ := again.(json.Number)
		same = number == stored || sameNumber(stored, number)
	default:
		same = stored == again
	}
	if !same {
		return fmt.Errorf("%s would change", path)
	}
	return nil
}

// compareFields lets a field be added or removed, but not both: that is what a new name looks like.
func compareFields(stored, again map[string]any, t reflect.Type, path string) error {
	fields, unknown := fieldsOf(t), ""
	for name, value := range stored {
		at := fields.find(name)
		if at < 0 {
			unknown = name
			continue
		}
		field := &fields[at]
		field.found = true
		kept, shown := again[field.name]
		_, isObject := value.(map[string]any)
		switch {
		case decodesItself(t):
		case !field.exported:
			return fmt.Errorf("%s.%s is no longer exported", path, name)
		case shown || isObject: // else it is empty, and left out
			if err := compare(value, kept, field.typ, path+"."+name); err != nil {
				return err
			}
		}
	}
	if unknown == "" {
		return nil
	}
	encoded, _ := json.Marshal(reflect.New(t).Interface()) // a value of t has been encoded
	empty, _ := parse(string(encoded)).(map[string]any)
	for _, field := range fields { // a type's own decoder may have filled it from the old name
		if field.exported && !field.found && reflect.DeepEqual(again[field.name], empty[field.name]) {
			return fmt.Errorf("%s has the unknown field %q and lacks %q, as if that was renamed", path, unknown, field.name)
		}
	}
	return nil
}

func sameNumber(a, b json.Number) bool {
	x, okX := new(big.Rat).SetString(string(a))
	y, okY := new(big.Rat).SetString(string(b))
	return okX && okY && x.Cmp(y) == 0
}
