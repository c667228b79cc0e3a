package idempotency

import (
	"bytes"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/record"
)

// A record's result is one of these two, or a status, header lines, an empty line
// and a body, which seal.go then seals. docs/format.md is the reference.
var noAnswer, notKept = "", record.KindHTTP.NotKept()

const replayedHeader = "Idempotent-Replayed"

// unstored are the headers that belong to one client, one connection or one sending.
var unstored = []string{
	"Set-Cookie", "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Content-Length", replayedHeader,
}

// lineBreaks are sent as spaces by net/http too.
var lineBreaks = strings.NewReplacer("\r", " ", "\n", " ")

func appendAnswer(b []byte, answer *guard.Answer) []byte {
	var hopByHop []string
	for _, line := range answer.Header {
		if strings.EqualFold(line.Name, "Connection") {
			hopByHop = append(hopByHop, line.Value)
		}
	}
	b = strconv.AppendInt(b, int64(answer.Status), 10)
	for i, line := range append(slices.Clip(answer.Header), answer.Trailer...) {
		isTrailer := i >= len(answer.Header)
		if isTrailer {
			line.Name = strings.TrimPrefix(line.Name, http.TrailerPrefix)
		}
		if slices.Contains(unstored, http.CanonicalHeaderKey(line.Name)) || !httpguts.ValidHeaderFieldName(line.Name) ||
			httpguts.HeaderValuesContainsToken(hopByHop, line.Name) {
			continue
		}
		b = append(b, '\n')
		if isTrailer {
			b = append(b, '\t')
		}
		if line.Added {
			b = append(b, ' ')
		}
		b = append(append(append(b, line.Name...), ':'), lineBreaks.Replace(line.Value)...)
	}
	return append(append(b, "\n\n"...), answer.Body...)
}

func decode(result []byte) (answer guard.Answer, ok bool) {
	head, body, ok := bytes.Cut(result, []byte("\n\n"))
	first, lines, _ := strings.Cut(string(head), "\n")
	status, err := strconv.Atoi(first)
	if !ok || err != nil || status < 100 || status > 999 {
		return answer, false
	}
	answer = guard.Answer{Status: status, Body: body, Header: make([]guard.HeaderLine, 0, strings.Count(lines, "\n")+2)}
	for line := range strings.Lines(lines) {
		line = strings.TrimSuffix(line, "\n")
		line, isTrailer := strings.CutPrefix(line, "\t")
		line, added := strings.CutPrefix(line, " ")
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			return answer, false
		}
		part := &answer.Header
		if isTrailer {
			part = &answer.Trailer
		}
		*part = append(*part, guard.HeaderLine{Name: name, Value: value, Added: added})
	}
	return answer, true
}
