package report

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// The second form is a password with a slash or the like in it, which shows as a port that is no number.
	urlUser = regexp.MustCompile(`(://|:\\/\\/)(?:[^\s"/?#]*@|[^\s"/?#:\[]*:\d*[^\s"/?#\d][^\s"]*?@)`)
	// A URL in quotes, as net/http's errors have it, may hold spaces. Any other ends before a space and its punctuation.
	quotedQuery = regexp.MustCompile(`("[^\s"?]*/[^"?\n]*)\?(?:[^"\\\n]|\\.)+`)
	bareQuery   = regexp.MustCompile(`(/[^\s"?]*)\?\S*[^\s:,;.)\]}'">]`)
)

// Redact takes the user and the query off every URL in a failure's text, since credentials travel there.
func Redact(text string) string {
	if !strings.ContainsAny(text, "@?") {
		return text
	}
	for _, part := range []*regexp.Regexp{urlUser, quotedQuery, bareQuery} {
		text = part.ReplaceAllString(text, "$1")
	}
	return text
}

// redactFailures leaves a log line's other values alone: an id may be a URL, and is of use only as it is.
func redactFailures(attrs []any) []any {
	attrs = slices.Clone(attrs)
	for i := 1; i < len(attrs); i += 2 {
		switch attrs[i-1] {
		case "error", "cause", "panic":
			text := fmt.Sprint(attrs[i])
			if redacted := Redact(text); redacted != text {
				attrs[i] = redacted
			}
		}
	}
	return attrs
}
