//go:build !race

package by_test

import (
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/middleware/by"
)

func allocatedBy(fn func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fn()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

// The measure is all that is allocated, which bounds the peak however the collector runs.
func TestAKeyTakesAtMostTwiceTheMemoryOfBinding(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(256 << 20))
	object := func(member string) func(int) sample {
		return func(n int) sample {
			return sample{body: `{` + strings.Repeat(member+",", n/(len(member)+1)) + `"id":1}`}
		}
	}
	filled := func(in sample, filler string) func(int) sample {
		return func(n int) sample {
			return sample{contentType: in.contentType, body: strings.Replace(in.body, "~", strings.Repeat(filler, n/len(filler)), 1)}
		}
	}
	all := map[string]func(int) sample{
		"ten letters":       object(`"abcdefghij":"abcdefghij"`),
		"nested objects":    object(`"":{"":{"":0}}`),
		"long text":         filled(sample{body: `{"id":1,"a":"~"}`}, ":"),
		"long escaped text": filled(sample{body: `{"id":1,"a":"~"}`}, `abcdefgh\n`),
		"long name":         filled(sample{body: `{"id":1,"~":1}`}, "x"),
		"not JSON":          filled(sample{body: `{"id":1,"a":[~]}`}, `"":0,`),
		"form, long value":  filled(form("id=1&a=~"), "/"),
		"form, many values": func(n int) sample { return form(strings.Repeat("a="+strings.Repeat("/", n/9000)+"&", 8900) + "id=1") },
		"form, long file":   func(n int) sample { return upload("id", "1", "scan@a.pdf", strings.Repeat("x", n)) },
		"form, long part":   func(n int) sample { return upload("id", "1", "a", strings.Repeat("/", n)) },
		"XML, many":         filled(xmlBody("<x><id>1</id>~</x>"), "<a>"+strings.Repeat("x", 100)+"</a>"),
		"XML, long text":    filled(xmlBody("<x><id>1</id><a>~</a></x>"), "x"),
	}
	maps.Copy(all, shapes)
	for name, shape := range all {
		key := by.Join(by.JSON("id"), by.Request())
		switch {
		case name == "not JSON":
			key = by.Request()
		case strings.HasPrefix(name, "form"):
			key = by.Join(by.Form("id"), by.Request())
		case strings.HasPrefix(name, "XML"):
			key = by.Join(by.XML("id"), by.Request())
		}
		// Gin's buffer doubles, so it does best just under a power of two.
		for _, size := range []int{1 << 20 * 99 / 100, maxBody * 99 / 100} {
			for _, chunked := range []bool{false, true} {
				in := shape(size)
				guarded, bare := in.context(), in.context()
				if chunked {
					guarded.Request.ContentLength = -1
				}
				var bindErr error
				binding := allocatedBy(func() {
					bindErr = bare.ShouldBind(&struct {
						ID string `form:"id" xml:"id" json:"-"`
					}{})
				})
				reading := allocatedBy(func() {
					_, err := read(key, guarded)
					require.NoError(t, err, name)
				})
				if chunked { // a body of unknown length is read in pieces, which are garbage before the key is read
					reading -= float64(size)
				}
				what := fmt.Sprint(name, ", ", size, " bytes, chunked ", chunked)
				t.Logf("%s: %.1f of binding, %.1f of the body", what, reading/binding, reading/float64(size))
				if bindErr == nil { // a binding that fails stops early
					assert.LessOrEqual(t, reading, 2*binding, what)
				}
				assert.LessOrEqual(t, reading, float64(6*size), what)
			}
		}
	}
}
