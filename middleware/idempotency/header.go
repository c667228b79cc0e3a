package idempotency

import (
	"net/http"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/http/refusal"
)

const (
	keyHeader    = "Idempotency-Key"
	keySubject   = `the header "` + keyHeader + `"`
	maxKeyLength = 255
)

// headerKey reads the key quoted, as the draft has it, or bare, as most clients send it.
func headerKey(header http.Header) (string, error) {
	var given []string
	for _, line := range header[keyHeader] {
		value, ok := unquote(strings.Trim(line, " \t"))
		if !ok {
			return "", refusal.Invalid(keySubject, `its quotes are malformed: send "key" or key, and escape only " and \`)
		}
		given = append(given, value)
	}
	switch key, err := keys.Single(keySubject, given); {
	case err != nil:
		return "", err
	case key == "":
		return "", refusal.Missing(keySubject)
	case utf8.RuneCountInString(key) > maxKeyLength:
		return "", refusal.Invalid(keySubject, "it is longer than 255 characters")
	default:
		return key, nil
	}
}

// parameters may follow a quoted key, and mean nothing to it.
var parameters = regexp.MustCompile(`^(; *[a-z*][a-z0-9_.*-]*(=(%?"([^"\\]|\\.)*"|[^\s;,"]+))?)*$`)

// unquote undoes the quoting of an RFC 9651 string, if text has it.
func unquote(text string) (string, bool) {
	if !strings.HasPrefix(text, `"`) {
		return text, true
	}
	var plain strings.Builder
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '"':
			return plain.String(), parameters.MatchString(text[i+1:])
		case '\\':
			i++
			if i == len(text) || text[i] != '"' && text[i] != '\\' {
				return "", false
			}
		}
		plain.WriteByte(text[i])
	}
	return "", false
}
