package keys

import (
	"net/url"
	"strings"
)

// PlainPath spells escapes one way, and keeps an escaped slash apart from a real one.
func PlainPath(target *url.URL) string {
	if !strings.Contains(target.EscapedPath(), "%") {
		return target.Path
	}
	segments := strings.Split(target.EscapedPath(), "/")
	for i, segment := range segments {
		plain, _ := url.PathUnescape(segment) // EscapedPath is always valid
		segments[i] = PlainSegment(plain)
	}
	return strings.Join(segments, "/")
}

// PlainSegment returns text as one segment of a PlainPath.
func PlainSegment(text string) string { return segmentEscaper.Replace(text) }

var segmentEscaper = strings.NewReplacer("%", "%25", "/", "%2F")
