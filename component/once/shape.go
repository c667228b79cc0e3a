package once

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/shape"
)

// A shape is stored with unfinished work, so it has only as many of a type's levels as fit.
const (
	maxShapeBytes = 512
	maxShapeDepth = 6
)

var knownShapes sync.Map // by reflect.Type

// shapeOf returns what an operator's result must look like for a T to read it.
func shapeOf[T any]() string {
	t := reflect.TypeFor[T]()
	if known, ok := knownShapes.Load(t); ok {
		return known.(string)
	}
	var text []byte
	for depth := range maxShapeDepth {
		deeper, _ := json.Marshal(shapeOfType(t, depth)) // it has only strings, lists and maps
		if len(deeper) > maxShapeBytes {
			break
		}
		text = deeper
	}
	knownShapes.Store(t, string(text))
	return string(text)
}

func shapeOfType(t reflect.Type, depth int) any {
	switch kind, zero := t.Kind(), reflect.Zero(t); {
	case depth < 0:
		return shape.Any
	case kind == reflect.Pointer:
		return []any{shapeOfType(indirect(t), depth), nil}
	case t == reflect.TypeFor[time.Time]():
		return shape.Time
	case t == reflect.TypeFor[json.Number]():
		return shape.Number
	case implements[json.Unmarshaler](t), implements[json.Marshaler](t):
		return shape.Any
	case decodesItself(t), encodesItself(t), kind == reflect.String:
		return shape.String
	case kind == reflect.Bool:
		return shape.Boolean
	case zero.CanInt(), zero.CanUint():
		return shape.Integer
	case zero.CanFloat():
		return shape.Number
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && !encodesItself(t.Elem()):
		return shape.Base64
	case kind == reflect.Slice, kind == reflect.Array:
		return []any{shapeOfType(t.Elem(), depth-1)}
	case kind == reflect.Map:
		return map[string]any{shape.Every: shapeOfType(t.Elem(), depth-1)}
	case kind != reflect.Struct:
		return shape.Any
	case depth == 0:
		return map[string]any{shape.Every: shape.Any}
	}
	members := map[string]any{}
	for _, field := range fieldsOf(t) {
		if !field.exported {
			continue
		}
		options, name := strings.Split(field.options, ","), shape.Required+field.name
		if slices.Contains(options, "omitempty") || slices.Contains(options, "omitzero") {
			name = shape.Optional + field.name
		}
		if members[name] = shapeOfType(field.typ, depth-1); slices.Contains(options, "string") {
			members[name] = shape.Any // encoding/json quotes only some kinds
		}
	}
	return members
}
