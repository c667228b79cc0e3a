package idempotency

import (
	"bytes"
	"compress/gzip"
	"io"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/guard"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/refusal"
	"github.com/ginonce/ginonce/middleware"
)

// replay answers from the record of an attempt that has ended.
func replay(v *guard.Visit, ended *record.Record) {
	if ended.Payload == notKept {
		v.Refuse(refusal.NotKept(v.ID))
		return
	}
	answer, ok := decode(ended.Payload)
	if !ok {
		v.Refuse(refusal.Unknown(v.ID))
		return
	}
	v.Note(middleware.Replayed)
	answer.Header = append(answer.Header, guard.HeaderLine{Name: replayedHeader, Value: "true"})
	send(v, answer)
}

// send writes an answer and ends the chain. It declares no length, as c.Data would,
// because outer middleware may compress the body.
func send(v *guard.Visit, answer *guard.Answer) {
	if !v.Current() {
		return
	}
	c := v.C
	c.Abort()
	body, lines := io.Reader(bytes.NewReader(answer.Body)), without(answer.Header, "Content-Length")
	if answer.Gzipped() {
		if plain, err := gzip.NewReader(bytes.NewReader(answer.Body)); err != nil {
			lines = without(lines, "Content-Encoding") // inner middleware announced gzip, and then thought the body too short
		} else if !strings.Contains(c.GetHeader("Accept-Encoding"), "gzip") {
			body, lines = plain, without(lines, "Content-Encoding")
		}
	}
	header := c.Writer.Header()
	for _, line := range lines {
		if line.Added {
			header[line.Name] = append(header[line.Name], line.Value)
		} else {
			header[line.Name] = []string{line.Value}
		}
	}
	c.Status(answer.Status)
	if len(answer.Body) == 0 {
		c.Writer.WriteHeaderNow()
		return
	}
	_, _ = io.Copy(c.Writer, body) // only a client that has left fails this
}

func without(lines []guard.HeaderLine, name string) []guard.HeaderLine {
	return slices.DeleteFunc(lines, func(line guard.HeaderLine) bool { return strings.EqualFold(line.Name, name) })
}
