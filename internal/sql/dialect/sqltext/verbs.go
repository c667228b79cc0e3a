package sqltext

import (
	"slices"
	"strings"
)

// These only tell when it is worth asking the database what has become of the transaction. words.go reads exactly.

// MayStartWith reports whether any statement in text could start with one of the verbs.
func MayStartWith(text string, verbs ...string) bool {
	for more := true; more; _, text, more = strings.Cut(text, ";") {
		verb := firstWord(text)
		if IsOneOf(verb, verbs...) {
			return true
		}
		if verb == "" { // it may be a comment, which may hold anything
			return slices.ContainsFunc(strings.FieldsFunc(text, isNoLetter), func(word string) bool { return IsOneOf(word, verbs...) })
		}
	}
	return false
}

// MaySplit reports whether text could be several statements.
func MaySplit(text string) bool { return strings.Contains(strings.TrimRight(text, "; \t\r\n"), ";") }

// firstWord passes the comments that sqlc writes. It returns "" if anything else comes before the word.
func firstWord(text string) string {
	text = strings.TrimSpace(text)
	for strings.HasPrefix(text, "-- ") {
		comment, rest, _ := strings.Cut(text, "\n")
		if strings.Contains(strings.TrimSpace(comment), "\r") { // the databases differ on whether that ends it
			return ""
		}
		text = strings.TrimSpace(rest)
	}
	if end := strings.IndexFunc(text, isNoLetter); end >= 0 {
		return text[:end]
	}
	return text
}

func isNoLetter(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && r != '_' }

// IsOneOf ignores case.
func IsOneOf(word string, words ...string) bool {
	return slices.ContainsFunc(words, func(other string) bool { return strings.EqualFold(word, other) })
}
