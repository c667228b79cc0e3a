package guard

import (
	"bytes"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A stored answer is a status, header lines, an empty line and a body. See the README of package format.

// ReplayedHeader marks an answer that was stored.
const ReplayedHeader = "Idempotent-Replayed"

// unstored are the headers that belong to one client, one connection or one sending.
var unstored = []string{
	"Set-Cookie", "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Content-Length", ReplayedHeader,
}

// lineBreaks are sent as spaces by net/http too.
var lineBreaks = strings.NewReplacer("\r", " ", "\n", " ")

// AppendAnswer appends an answer as it is stored.
func AppendAnswer(b []byte, answer *Answer) []byte {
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

// DecodeAnswer is the inverse of AppendAnswer.
func DecodeAnswer(result []byte) (answer Answer, ok bool) {
	head, body, ok := bytes.Cut(result, []byte("\n\n"))
	first, lines, _ := strings.Cut(string(head), "\n")
	status, err := strconv.Atoi(first)
	if !ok || err != nil || status < 100 || status > 999 {
		return answer, false
	}
	answer = Answer{Status: status, Body: body, Header: make([]HeaderLine, 0, strings.Count(lines, "\n")+2)}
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
		*part = append(*part, HeaderLine{Name: name, Value: value, Added: added})
	}
	return answer, true
}
