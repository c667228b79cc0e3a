// Package shape checks a result that is given by hand against the type that is to read it.
//
// A record has that type's shape, as JSON, since the operator's process need not have the type. A shape is one
// of the words below, [item] for a list, [shape, null] for a value that may be null, {"*": value} for a map, or
// an object whose names start with Required or Optional for a struct. See the README of package format.
package shape

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The shapes without parts. One that is unknown counts as Any.
const (
	Any     = "any"
	String  = "string"
	Integer = "integer"
	Number  = "number"
	Boolean = "boolean"
	Time    = "time"
	Base64  = "base64"
)

// How the names in an object's shape start.
const (
	Required = "!"
	Optional = "?"
	Every    = "*"
)

// Check says why result, which is JSON, cannot be meant for the shape. It lets a struct have fewer
// members or more, as a deploy does, but not both and not none. An empty shape takes anything.
func Check(shape, result string) error {
	return checker{}.check(parse(shape), parse(result), "the result")
}

// CheckExactly is Check for a result that is typed: a member that is left out or unknown is a slip.
func CheckExactly(shape, result string) error {
	return checker{exact: true}.check(parse(shape), parse(result), "the result")
}

func parse(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // only an empty shape is no JSON
	return value
}

type checker struct{ exact bool }

func (c checker) check(shape, value any, path string) error {
	switch shape := shape.(type) {
	case string:
		if !fitsWord(shape, value) {
			return mismatch(path, wanted[shape], value)
		}
	case []any:
		if len(shape) == 0 || value == nil {
			return nil
		}
		if len(shape) > 1 {
			return c.check(shape[0], value, path)
		}
		items, ok := value.([]any)
		if !ok {
			return mismatch(path, "a list", value)
		}
		for i, item := range items {
			if err := c.check(shape[0], item, fmt.Sprint(path, "[", i, "]")); err != nil {
				return err
			}
		}
	case map[string]any:
		members, ok := value.(map[string]any)
		if !ok && (value != nil || shape[Every] == nil) {
			return mismatch(path, "an object", value)
		}
		return c.checkMembers(shape, members, path)
	}
	return nil
}

func (c checker) checkMembers(shape, members map[string]any, path string) error {
	var unknown, missing error
	names, given := slices.Sorted(maps.Keys(shape)), map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		at := slices.IndexFunc(names, func(n string) bool { return n == Required+name || n == Optional+name || n == Every })
		if at < 0 && !c.exact { // as encoding/json goes on to
			at = slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(bare(n), name) })
		}
		if at < 0 {
			unknown = cmp.Or(unknown, fmt.Errorf("%s has the unknown member %.80q", path, name))
			continue
		}
		given[names[at]] = true
		if err := c.check(shape[names[at]], members[name], fmt.Sprintf("%s's %.80q", path, name)); err != nil {
			return err
		}
	}
	for _, name := range names {
		if !given[name] && (strings.HasPrefix(name, Required) || c.exact && len(given) == 0 && name != Every) {
			missing = cmp.Or(missing, fmt.Errorf("%s lacks the member %q", path, bare(name)))
		}
	}
	if c.exact || missing != nil && (unknown != nil || len(given) == 0) {
		return cmp.Or(unknown, missing)
	}
	return nil
}

func bare(name string) string { return name[min(len(name), 1):] }

var wanted = map[string]string{
	String: "a string in double quotes", Integer: "a whole number of up to 64 bits", Number: "a number", Boolean: "true or false",
	Time: `a time such as "2030-01-31T09:00:00Z"`, Base64: "a string in base64",
}

func fitsWord(word string, value any) bool {
	text, isString := value.(string)
	number, isNumber := value.(json.Number)
	switch word {
	case String:
		return isString
	case Integer:
		_, err := strconv.ParseUint(strings.TrimPrefix(string(number), "-"), 10, 64)
		return err == nil
	case Number:
		return isNumber
	case Boolean:
		return value == true || value == false
	case Time:
		return new(time.Time).UnmarshalText([]byte(text)) == nil
	case Base64:
		_, err := base64.StdEncoding.DecodeString(text)
		return value == nil || isString && err == nil
	}
	return true
}

// mismatch names only the kind of the value, since its error may be logged.
func mismatch(path, want string, value any) error {
	got := "null"
	switch value.(type) {
	case string:
		got = "this string"
	case json.Number:
		got = "this number"
	case bool:
		got = "a boolean"
	case []any:
		got = "a list"
	case map[string]any:
		got = "an object"
	}
	return fmt.Errorf("%s must be %s, not %s", path, want, got)
}

// Describe words a shape for a person, as in {"id": string, "note"?: string}. It is empty for an empty one.
func Describe(shape string) string { return describe(parse(shape)) }

func describe(shape any) string {
	switch shape := shape.(type) {
	case string:
		return shape
	case []any:
		if len(shape) == 1 {
			return "[" + describe(shape[0]) + ", …]"
		} else if len(shape) > 1 {
			return describe(shape[0]) + " or null"
		}
	case map[string]any:
		var members []string
		for _, name := range slices.Sorted(maps.Keys(shape)) {
			label := strconv.Quote(cmp.Or(bare(name), "…"))
			if strings.HasPrefix(name, Optional) {
				label += "?"
			}
			members = append(members, label+": "+describe(shape[name]))
		}
		return "{" + strings.Join(members, ", ") + "}"
	}
	return ""
}
