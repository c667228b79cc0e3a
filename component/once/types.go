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

// jsonProblems is what keeps values of a type from being stored.
type jsonProblems struct {
	silent error // JSON would drop their content without an error
	loud   error // encoding or decoding them would fail
	open   bool  // it holds an interface, so that only a value can tell
}

var knownProblems sync.Map // by reflect.Type

func problemsOf[T any]() jsonProblems { return problemsOfType(reflect.TypeFor[*T]()) }

func problemsOfType(t reflect.Type) jsonProblems {
	if known, ok := knownProblems.Load(t); ok {
		return known.(jsonProblems)
	}
	var problems jsonProblems
	problems.inspect(typeUse{t, false}, map[typeUse]bool{})
	knownProblems.Store(t, problems)
	return problems
}

// typeUse is a type, and where it is met. encoding/json calls a pointer's marshaller only on a value that has an address.
type typeUse struct {
	reflect.Type
	addressable bool
}

func (p typeUse) encodesItself() bool {
	return p.addressable && encodesItself(p.Type) || p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func (f *jsonProblems) inspect(t typeUse, seen map[typeUse]bool) {
	if seen[t] || t.encodesItself() {
		return
	}
	seen[t] = true
	unfit := false
	switch t.Kind() {
	case reflect.Struct:
		fields := fieldsOf(t.Type)
		if len(fields) > 0 && !slices.ContainsFunc(fields, func(f jsonField) bool { return f.exported }) {
			f.silent = fmt.Errorf("the result cannot be stored as JSON, because %v has only unexported fields", t.Type)
		}
		for field := range t.Fields() {
			if isEncoded(field) {
				f.inspect(typeUse{field.Type, t.addressable}, seen)
			}
		}
	case reflect.Map:
		key := reflect.Zero(t.Key())
		unfit = key.Kind() != reflect.String && !key.CanInt() && !key.CanUint() && !encodesItself(t.Key())
		f.inspect(typeUse{t.Elem(), false}, seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		f.inspect(typeUse{t.Elem(), t.addressable || t.Kind() != reflect.Array}, seen)
	case reflect.Interface:
		unfit, f.open = t.NumMethod() > 0, true
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		unfit = true
	}
	if unfit {
		f.loud = fmt.Errorf("the result cannot be stored as JSON, because it holds a %v", t.Type)
	}
}

// isEncoded leaves out an embedded mutex, which nobody expects to be stored.
func isEncoded(field reflect.StructField) bool {
	if inner := indirect(field.Type); field.Anonymous && inner.Kind() == reflect.Struct {
		return field.Tag.Get("json") != "-" && inner.PkgPath() != "sync"
	}
	return field.Tag.Get("json") != "-" && field.IsExported()
}

// losesContent reports whether an interface in v holds a type with a silent problem. v has been encoded, so it has no cycle.
func losesContent(v reflect.Value) bool {
	if !v.IsValid() || (typeUse{v.Type(), v.CanAddr()}).encodesItself() && v.Kind() != reflect.Interface {
		return false
	}
	switch v.Kind() {
	case reflect.Interface:
		return !v.IsNil() && (problemsOfType(v.Elem().Type()).silent != nil || losesContent(v.Elem()))
	case reflect.Pointer:
		return losesContent(v.Elem())
	case reflect.Struct:
		for field, value := range v.Fields() {
			if isEncoded(field) && losesContent(value) {
				return true
			}
		}
	case reflect.Map, reflect.Slice, reflect.Array:
		if problemsOfType(v.Type()).open {
			for _, item := range v.Seq2() {
				if losesContent(item) {
					return true
				}
			}
		}
	}
	return false
}

// jsonField is a field of a struct, or of one that it embeds, by its name in JSON.
type jsonField struct {
	name, options   string
	typ             reflect.Type
	exported, found bool
}

type jsonFields []jsonField

func fieldsOf(t reflect.Type) (fields jsonFields) {
	for level, seen := []reflect.Type{t}, map[reflect.Type]bool{t: true}; len(level) > 0; level = level[1:] {
		for field := range level[0].Fields() {
			tag, inner := field.Tag.Get("json"), indirect(field.Type)
			name, options, _ := strings.Cut(tag, ",")
			embedded := field.Anonymous && inner.Kind() == reflect.Struct
			switch {
			case tag == "-", field.Name == "_":
			case embedded && name == "":
				if !seen[inner] {
					seen[inner], level = true, append(level, inner)
				}
			case !slices.ContainsFunc(fields, func(f jsonField) bool { return f.exported && f.name == cmp.Or(name, field.Name) }):
				fields = append(fields, jsonField{name: cmp.Or(name, field.Name), options: options, typ: field.Type, exported: field.IsExported() || embedded})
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
