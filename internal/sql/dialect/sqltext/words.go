// Package sqltext reads just enough of the work's SQL to tell whether it could end its transaction.
//
// MayStartWith is quick and errs on the side of yes, so a session uses it to decide when to ask the database.
// Statements reads exactly, by one database's rules for comments and quotation marks, so a session can refuse a text.
package sqltext

import (
	"iter"
	"regexp"
	"strings"
)

// Words are those of one statement of the work's, without comments and what is in quotes.
type Words []string

// Has reports whether the word at a place is one of the spellings, in any case.
func (w Words) Has(at int, spellings ...string) bool {
	return at < len(w) && IsOneOf(w[at], spellings...)
}

// RollsAllBack tells ROLLBACK from a rollback to a savepoint.
func (w Words) RollsAllBack() bool {
	return w.Has(0, "rollback") && !w.Has(1, "to") && !w.Has(2, "to") && !w.Has(3, "to")
}

// Skipper returns what follows the comment or quotation at the start of text, or all of text if none is there.
type Skipper func(text string) string

// Statements yields each statement that has a word.
func Statements(text string, skip Skipper) iter.Seq[Words] {
	return func(yield func(Words) bool) {
		var w Words
		for text != "" {
			switch rest := skip(text); {
			case len(rest) < len(text):
				text = rest
			case isInWord(text[0]):
				size := 1
				for size < len(text) && isInWord(text[size]) {
					size++
				}
				w, text = append(w, text[:size]), text[size:]
			case text[0] == ';' && w != nil:
				if !yield(w) {
					return
				}
				w, text = nil, text[1:]
			default:
				text = text[1:]
			}
		}
		if w != nil {
			yield(w)
		}
	}
}

func isInWord(b byte) bool {
	return !isNoLetter(rune(b)) || b >= '0' && b <= '9' || b == '$' || b >= 0x80
}

// after returns what follows the first closer, or nothing.
func after(text, closer string) string {
	_, rest, _ := strings.Cut(text, closer)
	return rest
}

// afterQuotation takes a text that starts with a quotation mark. With escapes, a backslash hides the next byte.
func afterQuotation(text string, escapes bool) string {
	for i := 1; i < len(text); i++ {
		switch {
		case escapes && text[i] == '\\', text[i] == text[0] && i+1 < len(text) && text[i+1] == text[0]:
			i++
		case text[i] == text[0]:
			return text[i+1:]
		}
	}
	return ""
}

// SkipInSQLite is the Skipper for SQLite.
func SkipInSQLite(text string) string {
	switch {
	case strings.HasPrefix(text, "--"):
		return after(text, "\n")
	case strings.HasPrefix(text, "/*"):
		return after(text[2:], "*/")
	case text[0] == '[':
		return after(text, "]")
	case text[0] == '\'', text[0] == '"', text[0] == '`':
		return afterQuotation(text, false)
	}
	return strings.TrimPrefix(text, "\ufeff") // white space to SQLite
}

// SkipInMySQL is for the default sql_mode, in which a backslash escapes.
func SkipInMySQL(text string) string {
	switch {
	case text[0] == '#', strings.HasPrefix(text, "--") && (len(text) == 2 || text[2] <= ' ' || text[2] == 0x7f):
		return after(text, "\n")
	case strings.HasPrefix(text, "/*"):
		return after(text[2:], "*/")
	case text[0] == '\'', text[0] == '"', text[0] == '`':
		return afterQuotation(text, text[0] != '`')
	}
	return text
}

var dollarQuote = regexp.MustCompile(`^\$([a-zA-Z_[:^ascii:]][\w[:^ascii:]]*)?\$`)

// SkipInPostgreSQL takes whether a backslash escapes in every string.
func SkipInPostgreSQL(escapes bool) Skipper {
	return func(text string) string {
		switch {
		case strings.HasPrefix(text, "--"):
			return text[strings.IndexAny(text+"\n", "\r\n"):]
		case strings.HasPrefix(text, "/*"):
			return afterNestedComment(text)
		case strings.HasPrefix(text, "E'"), strings.HasPrefix(text, "e'"):
			return afterQuotation(text[1:], true)
		case text[0] == '\'', text[0] == '"':
			return afterQuotation(text, escapes && text[0] == '\'')
		case text[0] == '$':
			tag := dollarQuote.FindString(text) // none is a parameter, of which nothing is skipped
			return after(text[len(tag):], tag)
		}
		return text
	}
}

func afterNestedComment(text string) string {
	text = text[len("/*"):]
	for depth := 1; depth > 0 && text != ""; {
		switch {
		case strings.HasPrefix(text, "/*"):
			depth, text = depth+1, text[2:]
		case strings.HasPrefix(text, "*/"):
			depth, text = depth-1, text[2:]
		default:
			text = text[1:]
		}
	}
	return text
}
