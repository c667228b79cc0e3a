package once_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"math/big"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// reread stores a result, and has a later deploy ask for it as a T.
func reread[T, Old any](t *testing.T, store once.Store, old Old) (T, error) {
	key := rand.Text()
	_, err := once.Do(t.Context(), store, key, func(context.Context) (Old, error) { return old, nil })
	require.NoError(t, err)
	return once.Do(t.Context(), store, key, func(context.Context) (again T, _ error) {
		t.Error("the job ran again")
		return again, nil
	}, once.RerunOnFailure())
}

func errorOf[T any](_ T, err error) error { return err }

type (
	receipt struct {
		ID    string
		Cents int64
	}
	renamed struct {
		ID     string
		Amount int64 `json:",omitempty"`
	}
	secret    struct{ cents int }
	writeOnly struct{ cents int }
)

type decoded struct{ Amount int64 }

func (d *decoded) UnmarshalJSON(data []byte) error {
	var fields struct{ Amount, Old int64 }
	err := json.Unmarshal(data, &fields)
	d.Amount = fields.Amount + fields.Old
	return err
}

func (w writeOnly) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]int{"cents": w.cents})
}

func TestAResultThatWouldChangeIsUnreadable(t *testing.T) {
	store, paid := testkit.Embedded(t).Store.Store, receipt{"r1", 1<<53 + 1}
	type hidden struct {
		ID    string
		cents int64 //nolint:unused // it was exported once
	}
	for name, err := range map[string]error{
		"renamed":               errorOf(reread[renamed](t, store, paid)),
		"renamed, deep inside":  errorOf(reread[map[string][]*renamed](t, store, map[string][]receipt{"a": {paid}})),
		"renamed, and embedded": errorOf(reread[struct{ renamed }](t, store, paid)),
		"no longer exported":    errorOf(reread[hidden](t, store, paid)),
		"another type":          errorOf(reread[struct{ ID int }](t, store, paid)),
		"rounded":               errorOf(reread[struct{ Cents float64 }](t, store, paid)),
		"rounded by any":        errorOf(reread[map[string]any](t, store, paid)),
		"too large":             errorOf(reread[struct{ Cents int32 }](t, store, paid)),
		"null for a number":     errorOf(reread[int](t, store, (*int)(nil))),
		"null for a struct":     errorOf(reread[receipt](t, store, (*receipt)(nil))),
		"a shorter array":       errorOf(reread[[1]int](t, store, []int{1, 2})),
		"not UTF-8":             errorOf(reread[string](t, store, "\xff")),
		"a secret in an any":    errorOf(reread[map[string]any](t, store, map[string]any{"m": []any{secret{5}}})),
		"renamed, and left out": errorOf(reread[struct {
			Card renamed `json:",omitzero"`
		}](t, store, map[string]any{"Card": map[string]int{"Cents": 5}})),
		"renamed, with a decoder": errorOf(reread[decoded](t, store, paid)),
		"only a marshaller":       errorOf(reread[writeOnly](t, store, writeOnly{5})),
	} {
		assert.ErrorIs(t, err, once.ErrResultUnreadable, name)
	}
}

func TestAResultThatKeepsItsValuesIsReplayed(t *testing.T) {
	store, paid := testkit.Embedded(t).Store.Store, receipt{"r1", 100}
	type rich struct {
		sync.Mutex
		At   time.Time
		Big  *big.Int
		Raw  json.RawMessage
		Next *rich
		None struct{}
		Text string `json:"text,omitempty"`
	}
	for name, err := range map[string]error{
		"a field removed": errorOf(reread[struct{ Cents float32 }](t, store, paid)),
		"a field added":   errorOf(reread[struct{ ID, Note string }](t, store, struct{ ID string }{"r1"})),
		"another case": errorOf(reread[struct {
			Cents int `json:"cents"`
			Note  string
		}](t, store, struct{ Cents int }{1})),
		"a decoder that knows the old name": errorOf(reread[decoded](t, store, struct{ Old int64 }{5})),
		"any":                               errorOf(reread[any](t, store, paid)),
		"marshallers":                       errorOf(reread[*rich](t, store, &rich{At: time.Now(), Big: big.NewInt(7), Raw: json.RawMessage(`"\ufffd"`), Text: "\ufffd"})),
	} {
		assert.NoError(t, err, name)
	}
}

func TestAResultThatJSONWouldEmptyIsRefusedBeforeTheJobStarts(t *testing.T) {
	r := testkit.Embedded(t)
	_, err := once.Do(t.Context(), r.Store.Store, "k", func(context.Context) (struct{ Inner []*secret }, error) {
		t.Error("the job ran")
		return struct{ Inner []*secret }{[]*secret{{cents: 1}}}, nil
	})
	require.ErrorContains(t, err, "once_test.secret has only unexported fields")
	type embeds struct {
		ID     string
		secret //nolint:unused // only its type counts
	}
	require.ErrorContains(t, errorOf(once.Do(t.Context(), r.Records, "k", neverGives[embeds](t))), "only unexported fields")
	require.ErrorContains(t, errorOf(once.Do(t.Context(), r.Records, "k", neverGives[map[string]big.Int](t))), "only unexported fields")
	assert.Empty(t, r.Keys())

	again, err := reread[struct{ N big.Int }](t, r.Records, struct{ N big.Int }{*big.NewInt(5)})
	require.NoError(t, err)
	assert.EqualValues(t, 5, again.N.Int64(), "its marshaller wants a pointer")
}
