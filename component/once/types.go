package once

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// typeFlaws is what keeps values of a type from being stored.
type typeFlaws struct {
	silent error // JSON would drop their content without an error
	loud   error // encoding or decoding them would fail
}

var knownFlaws sync.Map // by reflect.Type

func flawsOf[T any]() typeFlaws {
	t := reflect.TypeFor[T]()
	if known, ok := knownFlaws.Load(t); ok {
		return known.(typeFlaws)
	}
	var flaws typeFlaws
	flaws.inspect(t, map[reflect.Type]bool{})
	knownFlaws.Store(t, flaws)
	return flaws
}

func (f *typeFlaws) inspect(t reflect.Type, seen map[reflect.Type]bool) {
	t = indirect(t)
	if seen[t] || encodesItself(t) {
		return
	}
	seen[t] = true
	unfit := false
	switch t.Kind() {
	case reflect.Struct:
		fields := fieldsOf(t)
		if len(fields) > 0 && !slices.ContainsFunc(fields, func(f jsonField) bool { return f.exported }) {
			f.silent = fmt.Errorf("the result cannot be stored as JSON, because %v has only unexported fields", t)
		}
		for _, field := range fields {
			if field.exported {
				f.inspect(field.typ, seen)
			}
		}
	case reflect.Map:
		key := reflect.Zero(t.Key())
		unfit = key.Kind() != reflect.String && !key.CanInt() && !key.CanUint() && !encodesItself(t.Key())
		f.inspect(t.Elem(), seen)
	case reflect.Slice, reflect.Array:
		f.inspect(t.Elem(), seen)
	case reflect.Interface:
		unfit = t.NumMethod() > 0
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		unfit = true
	}
	if unfit {
		f.loud = fmt.Errorf("the result cannot be stored as JSON, because it holds a %v", t)
	}
}

// jsonField is a field of a struct, or of one that it embeds, by its name in JSON.
type jsonField struct {
	name            string
	typ             reflect.Type
	exported, found bool
}

type jsonFields []jsonField

func fieldsOf(t reflect.Type) (fields jsonFields) {
	for level, seen := []reflect.Type{t}, map[reflect.Type]bool{t: true}; len(level) > 0; level = level[1:] {
		for field := range level[0].Fields() {
			tag, inner := field.Tag.Get("json"), indirect(field.Type)
			name, _, _ := strings.Cut(tag, ",")
			embedded := field.Anonymous && inner.Kind() == reflect.Struct
			switch {
			case tag == "-", field.Name == "_":
			case embedded && name == "":
				if !seen[inner] {
					seen[inner], level = true, append(level, inner)
				}
			case !slices.ContainsFunc(fields, func(f jsonField) bool { return f.exported && f.name == cmp.Or(name, field.Name) }):
				fields = append(fields, jsonField{name: cmp.Or(name, field.Name), typ: field.Type, exported: field.IsExported() || embedded})
			}
		}
	}
	return fields
}

// find matches names as encoding/json does, and an unexported field last. It returns -1 if there is none.
func (fields jsonFields) find(name string) int {
	for _, matches := range []func(jsonField) bool{
		func(f jsonField) bool { return f.exported && f.name == name },
		func(f jsonField) bool { return f.exported && strings.EqualFold(f.name, name) },
		func(f jsonField) bool { return strings.EqualFold(f.name, name) },
	} {
		if at := slices.IndexFunc(fields, matches); at >= 0 {
			return at
		}
	}
	return -1
}

func encodesItself(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

func decodesItself(t reflect.Type) bool {
	return implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t)
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func indirect(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func elementOf(t reflect.Type) reflect.Type {
	if kind := t.Kind(); kind == reflect.Map || kind == reflect.Slice || kind == reflect.Array {
		return t.Elem()
	}
	return reflect.TypeFor[any]()
}
