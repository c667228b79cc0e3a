package idempotency

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/http/refusal"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/middleware"
)

// A record's result is one of these two, or an answer, which seal.go seals.
var noAnswer, notKept = "", record.KindHTTP.NotKept()

// replay answers a retry from the record that an earlier attempt left. No handler runs. A record in
// doubt has the failure that the first client got, or no answer if its server died or panicked.
func (r *request) replay() {
	if string(r.stored) == notKept {
		r.http.Refuse(refusal.NotKept(r.http.ID))
		return
	}
	answer, ok := guard.DecodeAnswer(r.stored)
	if !ok {
		r.http.Refuse(refusal.Unknown(r.http.ID))
		return
	}
	r.http.Note(middleware.Replayed)
	answer.Header = append(answer.Header, guard.HeaderLine{Name: guard.ReplayedHeader, Value: "true"})
	r.write(&answer)
}

// write sends a stored or recovered answer, and ends the chain. It declares no length, as c.Data would,
// because outer middleware may compress the body.
func (r *request) write(answer *guard.Answer) {
	if !r.http.HasContext() {
		return
	}
	c := r.http.Source.C
	c.Abort()
	var unpacked io.Reader
	lines := without(answer.Header, "Content-Length")
	if answer.Gzipped() {
		if plain, err := gzip.NewReader(bytes.NewReader(answer.Body)); err != nil {
			lines = without(lines, "Content-Encoding") // inner middleware announced gzip, and then thought the body too short
		} else if !strings.Contains(c.GetHeader("Accept-Encoding"), "gzip") {
			unpacked, lines = plain, without(lines, "Content-Encoding")
		}
	}
	header := c.Writer.Header()
	guard.Apply(header, lines)
	for _, line := range answer.Trailer {
		if name := strings.TrimPrefix(line.Name, http.TrailerPrefix); !line.Added && !httpguts.HeaderValuesContainsToken(header["Trailer"], name) {
			header.Add("Trailer", name)
		}
	}
	defer guard.Apply(header, answer.Trailer)
	c.Status(answer.Status)
	switch { // only a client that has left fails these
	case len(answer.Body) == 0:
		c.Writer.WriteHeaderNow()
	case unpacked != nil:
		_, _ = io.Copy(c.Writer, unpacked)
	default:
		_, _ = c.Writer.Write(answer.Body)
	}
}

func without(lines []guard.HeaderLine, name string) []guard.HeaderLine {
	return slices.DeleteFunc(lines, func(line guard.HeaderLine) bool { return strings.EqualFold(line.Name, name) })
}
