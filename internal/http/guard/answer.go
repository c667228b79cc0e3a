package guard

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Answer is what a handler wrote.
type Answer struct {
	Status int
	Header []HeaderLine // what was set inside the guard
	Body   []byte
	// Trailer has the names by which net/http knows them: announced in Header, or with its TrailerPrefix.
	Trailer []HeaderLine

	truncated bool // Body is only the start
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
		return a.Body, !a.truncated
	}
	plain, err := gzip.NewReader(bytes.NewReader(a.Body))
	if err != nil {
		return a.Body, !a.truncated
	}
	body, err = io.ReadAll(io.LimitReader(plain, int64(limit)+1))
	return body, err == nil && len(body) <= limit
}

// isEmpty reports whether the answer is known to have no body.
func (a *Answer) isEmpty() bool {
	body, whole := a.plainBody(0)
	return whole && len(body) == 0
}

// replace writes the answer in place of another, whose headers may have been set.
func (a *Answer) replace(w http.ResponseWriter) {
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Type", "Location", "Set-Cookie"} {
		w.Header().Del(name)
	}
	Apply(w.Header(), a.Header)
	w.WriteHeader(a.Status)
	_, _ = w.Write(a.Body) // only a client that has left fails this
}

// Lines lists a header.
func Lines(header http.Header) []HeaderLine { return changes(nil, nil, header) }

// Apply sets lines in a header.
func Apply(header http.Header, lines []HeaderLine) {
	for _, line := range lines {
		if line.Added {
			header[line.Name] = append(header[line.Name], line.Value)
		} else {
			header[line.Name] = []string{line.Value}
		}
	}
}

// trailersOf lists the part of a header that is sent after the body.
func trailersOf(header http.Header) (lines []HeaderLine) {
	for name, values := range header {
		if strings.HasPrefix(name, http.TrailerPrefix) || httpguts.HeaderValuesContainsToken(header["Trailer"], name) {
			lines = changes(lines, nil, http.Header{name: values})
		}
	}
	return lines
}

// changes adds to lines what after has that before did not, by name.
func changes(lines []HeaderLine, before, after http.Header) []HeaderLine {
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
