package by_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/middleware/by"
)

const propertyRuns = 5000

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// scalar takes any JSON value as Gin's decoder hands it over.
type scalar struct{ raw json.RawMessage }

func (s *scalar) UnmarshalJSON(raw []byte) error { s.raw = raw; return nil }

// agreesWithJSONBinding reports whether the guard took the body, having checked its value if so.
func agreesWithJSONBinding(t *testing.T, body string) bool {
	c := sample{body: body}.context()
	got, err := read(by.JSON("order.sku"), c)
	if err != nil {
		return false
	}
	var bound struct {
		Order struct {
			SKU scalar `json:"sku"`
		} `json:"order"`
	}
	require.NoError(t, c.ShouldBindJSON(&bound), body)
	switch raw := string(bound.Order.SKU.raw); raw[0] {
	case '"':
		var want string
		require.NoError(t, json.Unmarshal([]byte(raw), &want))
		require.Equal(t, want, got[0], body)
	case '{', '[':
		require.Equal(t, value(t, by.Body(), sample{body: raw}), got[0], body)
	case 't', 'f':
		require.Equal(t, raw, got[0], body)
	default:
		if _, power, _ := strings.Cut(strings.ToLower(raw), "e"); len(power) < 4 {
			want, _ := new(big.Rat).SetString(raw)
			have, _ := new(big.Rat).SetString(got[0])
			require.Zero(t, want.Cmp(have), body)
		}
	}
	return true
}

func TestTheJSONValueIsTheOneThatGinBinds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	object := func(member func() string) string {
		members := make([]string, 1+random.IntN(2))
		for i := range members {
			members[i] = member()
		}
		return "{" + strings.Join(members, ", ") + "}"
	}
	taken := 0
	for range propertyRuns {
		body := object(func() string {
			return pick(random, `"order"`, `"ORDER"`, `"\u006frder"`, `"other"`) + ":" + object(func() string {
				return pick(random, `"sku"`, `"SKU"`, "\"ſ\u212au\"", `"s\u006bu"`, `"s_ku"`, `"x"`) + ":" +
					pick(random, `1`, `"1"`, `-2.50`, `12e-7`, `9007199254740993`, `"\n"`, `"\ud800"`, "\"\xff\"", `null`, `true`, `[1]`, `{"a":1}`)
			})
		})
		if agreesWithJSONBinding(t, body+pick(random, "", "", "", "\n", "{}")) {
			taken++
		}
	}
	assert.Greater(t, taken, propertyRuns/10, "refusing everything proves nothing")
}

func FuzzJSON(f *testing.F) {
	for _, seed := range []string{`{"order":{"sku":"a"}}`, `{"Order":{"SKU":1.50e3,"x":[{}]}}`, `{"order":{"sku":{"b":1,"a":[2]}},"order":1}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) { agreesWithJSONBinding(t, body) })
}

func agreesWithFormBinding(t *testing.T, in sample) (taken bool) {
	for name, key := range map[string]by.Key{"Form": by.Form("id"), "Query": by.Query("id")} {
		c := in.context()
		got, err := read(key, c)
		if err != nil {
			continue
		}
		var bound struct {
			ID string `form:"id"`
		}
		if name == "Query" {
			require.Equal(t, c.Query("id"), got[0], in)
		}
		// Binding finds no query parameter beside a multipart body; c.Query does.
		if c.ShouldBind(&bound) == nil && (name == "Form" || bound.ID != "") {
			require.Equal(t, bound.ID, got[0], in)
		}
		taken = true
	}
	return taken
}

func TestTheFormValueIsTheOneThatGinBinds(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pairs := func() string {
		return pick(random, "", "id=1", "id=2", "%69d=1", "id=", "ID=3", "id=1;x") + pick(random, "", "", "&id=1", "&id=a+b", "&x=%")
	}
	taken := 0
	for range propertyRuns {
		in := pick(random, form(pairs()), form(pairs()), upload(pick(random, "id", "x"), pick(random, "1", "2")))
		in.method, in.target = pick(random, "POST", "POST", "PUT", "GET", "DELETE"), "/?"+pairs()
		if agreesWithFormBinding(t, in) {
			taken++
		}
	}
	assert.Greater(t, taken, propertyRuns/10)
}

func FuzzForm(f *testing.F) {
	f.Add("id=1", "id=1&x=2")
	f.Add("", "%69d=a+b")
	f.Fuzz(func(t *testing.T, query, body string) {
		in := form(body)
		in.target = "/?" + query
		if _, err := url.Parse(in.target); err == nil {
			agreesWithFormBinding(t, in)
		}
	})
}

// spell writes a decoded JSON value in one of its many ways.
func spell(random *rand.Rand, v any) string {
	var items []string
	switch v := v.(type) {
	case map[string]any:
		for name, member := range v {
			items = append(items, spell(random, name)+pick(random, ":", " :\t")+spell(random, member))
		}
		slices.Sort(items)
		random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
		return "{" + strings.Join(items, pick(random, ",", ",\r\n ")) + "}"
	case []any:
		for _, item := range v {
			items = append(items, spell(random, item))
		}
		return "[" + strings.Join(items, pick(random, ",", " , ")) + "]"
	case string:
		if random.IntN(2) == 0 {
			for _, unit := range utf16.Encode([]rune(v)) {
				items = append(items, fmt.Sprintf(`\u%04X`, unit))
			}
			return `"` + strings.Join(items, "") + `"`
		}
	}
	plain, _ := json.Marshal(v)
	return string(plain)
}

func randomJSON(random *rand.Rand, depth int) any {
	switch size := random.IntN(4); {
	case depth == 0:
		return pick[any](random, 1, 12, "1", "", "é😀", strings.Repeat("x", 100), nil, true)
	case random.IntN(2) == 0:
		list := make([]any, size)
		for i := range list {
			list[i] = randomJSON(random, random.IntN(depth))
		}
		return list
	default:
		object := map[string]any{}
		for range size {
			object[pick(random, "a", "b", "ab", "", "1")] = randomJSON(random, random.IntN(depth))
		}
		return object
	}
}

func TestFingerprintsFollowMeaningAndNothingElse(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	meanings := map[string]string{}
	for range propertyRuns {
		v := randomJSON(random, 4)
		plain, err := json.Marshal(v)
		require.NoError(t, err)
		key := value(t, by.Request(), sample{body: string(plain)})
		require.Equal(t, key, value(t, by.Request(), sample{body: spell(random, v)}), string(plain))
		if earlier, seen := meanings[key]; seen {
			require.Equal(t, earlier, string(plain))
		}
		meanings[key] = string(plain)
	}
}

func FuzzFingerprint(f *testing.F) {
	f.Add(`{"a":1,"b":[2,"c"]}`, `{"b":[2,"\u0063"],"a":1}`)
	f.Add(`{"a":1,"A":2}`, `[1,2] x`)
	f.Fuzz(func(t *testing.T, a, b string) {
		keyA, errA := read(by.Body(), sample{body: a}.context())
		keyB, errB := read(by.Body(), sample{body: b}.context())
		if errA != nil || errB != nil {
			return
		}
		if keyA[0] == keyB[0] && a != b {
			require.Equal(t, decoded(t, a), decoded(t, b), "one key for two meanings")
		}
		var indented bytes.Buffer
		if strings.HasPrefix(keyA[0], "json:") {
			require.NoError(t, json.Indent(&indented, []byte(a), "", ""))
			require.Equal(t, keyA[0], value(t, by.Body(), sample{body: indented.String()}))
		}
	})
}

func decoded(t *testing.T, text string) (v any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&v))
	return v
}

// shapes are bodies of about n bytes that could make a careless reader quadratic.
var shapes = map[string]func(n int) sample{
	"wide": func(n int) sample {
		var b strings.Builder
		for i := 0; b.Len() < n; i++ {
			fmt.Fprintf(&b, `"%x":%d,`, uint32(i)*2654435761, i)
		}
		return sample{body: "{" + b.String() + `"id":1}`}
	},
	"deep": func(n int) sample {
		level := `{"z":"` + strings.Repeat("x", 1990) + `","a":`
		return sample{body: `{"id":1,"a":` + strings.Repeat(level, n/2005) + "1" + strings.Repeat("}", n/2005+1)}
	},
	"tiny objects": func(n int) sample { return sample{body: `{"id":1,"a":[` + strings.Repeat("{},", n/3) + "{}]}"} },
	"one name":     func(n int) sample { return sample{body: `{` + strings.Repeat(`"":0,`, n/5) + `"id":1}`} },
	"long number":  func(n int) sample { return sample{body: `{"id":1` + strings.Repeat("0", n) + `}`} },
}

// BenchmarkGrowth shows that ten times the size costs about ten times as much: MB/s stays level.
func BenchmarkGrowth(b *testing.B) {
	key := by.Join(by.JSON("id"), by.Request())
	for name, shape := range shapes {
		for _, size := range []int{90_000, 900_000, 9_000_000} {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				in := shape(size)
				b.SetBytes(int64(len(in.body)))
				for b.Loop() {
					if _, err := read(key, in.context()); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
