package once

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/record"
)

// wholeInput is encoding/json's way, but refuses bad UTF-8, since the job would get other text than its caller gave.
var wholeInput = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsontext.AllowInvalidUTF8(false), jsonv2.RejectUnknownMembers(true),
	// Package jsonv2 would take a Number of encoding/json for a string.
	jsonv2.WithMarshalers(jsonv2.MarshalFunc(func(n json.Number) ([]byte, error) { return json.Marshal(n) })),
	jsonv2.WithUnmarshalers(jsonv2.UnmarshalFunc(func(text []byte, n *json.Number) error { return json.Unmarshal(text, n) })),
)

// shortInput leaves out the fields that are zero, so that a deploy which adds one makes no mismatch.
var shortInput = jsonv2.JoinOptions(wholeInput, jsonv2.OmitZeroStructFields(true))

// input is a job's input as it is stored, and as a run gets it from that.
type input[In any] struct {
	text    string
	decoded In
}

// encodeInput gives the short form only if that reads back as the whole one would. It does not if
// an IsZero method overlooks a field, or an UnmarshalJSON fills in defaults.
func encodeInput[In any](in In) (given input[In], err error) {
	text, err := jsonv2.Marshal(&in, shortInput)
	whole, wholeErr := jsonv2.Marshal(&in, wholeInput)
	if err = cmp.Or(err, wholeErr); err != nil {
		return given, fmt.Errorf("its input cannot be stored as JSON: %w", err)
	}
	if problemsOf[In]().open && losesContent(reflect.ValueOf(&in)) {
		return given, errors.New("its input cannot be stored as JSON, because it holds a struct with only unexported fields")
	}
	if len(text) <= record.MaxJobInput && jsonv2.Unmarshal(text, &given.decoded, wholeInput) == nil {
		unchanged := bytes.Equal(text, whole) && reflect.DeepEqual(&in, &given.decoded) // spares a third encoding
		if unchanged || encodesAs(&given.decoded, whole) {
			given.text = string(text)
			return given, nil
		}
	}
	if len(whole) > record.MaxJobInput {
		return given, fmt.Errorf("its input has %d bytes of JSON, and may have 1 MiB", len(whole))
	}
	given.text = string(whole)
	given.decoded, err = decodeInput[In](given.text) // if that fails, no run could ever read it
	return given, err
}

func encodesAs(in any, whole []byte) bool {
	again, _ := jsonv2.Marshal(in, wholeInput)
	return bytes.Equal(again, whole)
}

// decodeInput is stricter than decode: a field that was removed is a failure too.
func decodeInput[In any](input string) (in In, err error) {
	if err = jsonv2.Unmarshal([]byte(input), &in, wholeInput); err == nil {
		err = survives(input, in)
	}
	if err != nil {
		return *new(In), fmt.Errorf("its input does not fit %v: %w", reflect.TypeFor[In](), err)
	}
	return in, nil
}

func survives[In any](input string, in In) error {
	again, err := jsonv2.Marshal(&in, shortInput)
	if err != nil || string(again) == input {
		return err
	}
	if again, err = json.Marshal(&in); err != nil {
		return err
	}
	return compare(parse(input), parse(string(again)), reflect.TypeFor[In](), "the input")
}

// fingerprintOf does not go by the order of a struct's fields.
func fingerprintOf(input string) string {
	sorted := jsontext.Value(input)
	_ = sorted.Format(jsontext.ReorderRawObjects(true), jsontext.AllowDuplicateNames(true)) // it is JSON
	return record.Fingerprint(digest.Of("input", string(sorted)))
}

// forInput rewords a invalid of a result's type.
func forInput(invalid error) error {
	if invalid == nil {
		return nil
	}
	return errors.New(strings.Replace(invalid.Error(), "the result", "the input", 1))
}
