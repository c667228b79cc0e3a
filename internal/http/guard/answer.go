package guard

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strings"
)

// Answer is what a handler wrote.
type Answer struct {
	Status int
	Header []HeaderLine // what was set inside the guard
	Body   []byte

	Truncated bool // Body is only the start
	Unseen    bool // the answer is written where the guard cannot see it
	flaw      string
}

// HeaderLine is one value of a header.
type HeaderLine struct {
	Name, Value string
	// Added lines join the values before them, which may be outer middleware's.
	// Others replace them.
	Added bool
}

// Gzipped reports whether the body was compressed inside the guard.
func (a *Answer) Gzipped() bool {
	return slices.ContainsFunc(a.Header, func(line HeaderLine) bool {
		return strings.EqualFold(line.Name, "Content-Encoding") && line.Value == "gzip"
	})
}

// plainBody is the body as the handler wrote it, up to limit.
func (a *Answer) plainBody(limit int) (body []byte, whole bool) {
	if !a.Gzipped() {
		return a.Body, !a.Truncated
	}
	plain, err := gzip.NewReader(bytes.NewReader(a.Body))
	if err != nil {
		return a.Body, !a.Truncated
	}
	body, err = io.ReadAll(io.LimitReader(plain, int64(limit)+1))
	return body, err == nil && len(body) <= limit
}

// Lines lists a header.
func Lines(header http.Header) []HeaderLine { return changes(nil, header) }

// changes lists what after has that before did not, by name.
func changes(before, after http.Header) []HeaderLine {
	lines := make([]HeaderLine, 0, len(after))
	for name, values := range after {
		kept := len(before[name])
		if kept > len(values) || !slices.Equal(values[:kept], before[name]) {
			kept = 0
		}
		for i := kept; i < len(values); i++ {
			lines = append(lines, HeaderLine{Name: name, Value: values[i], Added: i > 0})
		}
	}
	slices.SortStableFunc(lines, func(a, b HeaderLine) int { return strings.Compare(a.Name, b.Name) })
	return lines
}
