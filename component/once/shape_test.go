package once_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/shape"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func doubtful[T any](context.Context) (result T, err error) { return result, errDeclined }

type parcel struct {
	ID     string `json:"id"`
	Grams  uint
	Memo   string `json:"memo,omitempty"`
	Hidden string `json:"-"`
}

type wideTree struct{ A, B, C, D, E, F, G, H, I, J, K, L, M, N, O, P, Q, R, S, T []wideTree }

// shapeCase has results that fit a type, that only code may give, and that nobody may.
type shapeCase struct {
	leave                  func(once.Store, string)
	words                  string
	fits, lenient, misfits []string
}

func leaveA[T any](store once.Store, key string) {
	_, _ = once.Do(context.Background(), store, key, doubtful[T])
}

func TestAnOperatorsResultMustFitItsType(t *testing.T) {
	store := testkit.Embedded(t).Records
	for i, c := range []shapeCase{
		{leaveA[string], "string", []string{`""`}, nil, []string{"48213377", "null", "{}", "true"}},
		{leaveA[int], "integer", []string{"-7"}, nil, []string{"7.5", `"7"`, "[]", "100000000000000000000"}},
		{leaveA[float64], "number", []string{"7.5e3"}, nil, []string{`"7"`}},
		{leaveA[bool], "boolean", []string{"false"}, nil, []string{"0", "{}"}},
		{leaveA[time.Time], "time", []string{`"2030-01-31T09:00:00Z"`}, nil, []string{`"tomorrow"`, "1"}},
		{leaveA[[]byte], "base64", []string{`"YQ=="`, "null"}, nil, []string{`"a"`}},
		{leaveA[netip.Addr], "string", []string{`"::1"`}, nil, []string{"{}"}},
		{leaveA[json.RawMessage], "any", []string{"null", "{}"}, nil, nil},
		{leaveA[any], "any", []string{"null", "[1]"}, nil, nil},
		{leaveA[struct{}], "{}", []string{"{}"}, nil, []string{"1"}},
		{leaveA[[]*int], "[integer or null, …]", []string{"[1,null]", "null"}, nil, []string{"1", `["1"]`}},
		{leaveA[map[string]bool], `{"…": boolean}`, []string{"{}", "null", `{"a":true}`}, nil, []string{`{"a":1}`, "[]"}},
		{leaveA[parcel], `{"Grams": integer, "id": string, "memo"?: string}`, []string{`{"id":"a","Grams":1}`},
			[]string{`{"id":"a"}`, `{"ID":"a","grams":1}`, `{"id":"a","Grams":1,"new":1}`}, []string{"{}", "null", `{"idd":"a","Grams":1}`, `{"id":1,"Grams":1}`}},
		{leaveA[*parcel], `{"Grams": integer, "id": string, "memo"?: string} or null`, []string{"null"}, nil, []string{"{}"}},
		{leaveA[wideTree], "", nil, []string{`{"A":[]}`}, []string{`{"A":1}`}},
	} {
		for verdict, results := range [][]string{c.fits, c.lenient, c.misfits} {
			for _, result := range results {
				key := fmt.Sprint(i, " ", result)
				c.leave(store, key)
				found, err := runner.Of(store).Read(t.Context(), key)
				require.NoError(t, err)
				assert.LessOrEqual(t, len(found.Returns.Shape), 512)
				if c.words != "" {
					assert.Equal(t, c.words, shape.Describe(found.Returns.Shape))
				}
				assert.Equal(t, verdict == 0, shape.CheckExactly(found.Returns.Shape, result) == nil, key)
				assert.Equal(t, verdict < 2, once.Settle(t.Context(), store, key, json.RawMessage(result)) == nil, key)
			}
		}
	}
}

func TestAStepsResultCanBeCorrected(t *testing.T) {
	sqltest.Everywhere(t, func(t *testing.T, r *sqltest.Fixture) {
		ctx, store := t.Context(), r.Records
		_, _ = once.Do(ctx, store, "k", func(ctx context.Context) (string, error) { return once.Step(ctx, "ship", doubtful[string]) }, once.InSteps())
		require.ErrorContains(t, once.SettleStep(ctx, store, "k", "ship", 7), "must be a string")

		// A deploy changes the step's type, which its next run tells the record.
		retry := func() string {
			return fmt.Sprint(once.Do(ctx, store, "k", func(ctx context.Context) (parcel, error) { return once.Step(ctx, "ship", doubtful[parcel]) }, once.InSteps()))
		}
		require.Error(t, once.SettleStep(ctx, store, "k", "ship", parcel{ID: "a"}))
		retry()
		require.NoError(t, once.SettleStep(ctx, store, "k", "ship", parcel{ID: "mistyped"}))
		require.NoError(t, once.SettleStep(ctx, store, "k", "ship", parcel{ID: "a"}))
		assert.Equal(t, "{a 0  } <nil>", retry())
		require.ErrorIs(t, once.SettleStep(ctx, store, "k", "ship", parcel{ID: "too late"}), once.ErrSettled)
		assert.NotContains(t, r.Get(recordKey), "integer", "what has ended keeps no shape")
	})
}

func TestASettledJobThatItsCallerCannotReadIsSettledAgain(t *testing.T) {
	store, job := testkit.Embedded(t).Records, once.Define("count", func(context.Context, int) (int8, error) { return 0, errDeclined })
	require.NoError(t, job.Start(t.Context(), store, "k", 1))
	require.Error(t, once.Settle(t.Context(), store, job.RecordID("k"), "300"))
	require.NoError(t, once.Settle(t.Context(), store, job.RecordID("k"), 300))
	require.ErrorIs(t, once.Settle(t.Context(), store, job.RecordID("k"), 30), once.ErrSettled)
	_, err := job.Do(t.Context(), store, "k", 1)
	require.ErrorIs(t, err, once.ErrResultUnreadable)
	require.NoError(t, once.Settle(t.Context(), store, job.RecordID("k"), int8(30)))
	assert.Equal(t, "30 <nil>", fmt.Sprint(job.Do(t.Context(), store, "k", 1)))
}
