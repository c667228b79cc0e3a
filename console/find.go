package console

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// What is typed into a search is seldom spelled as the guard had it. So each likely spelling gives
// an id, and all are read together. A wrong one finds nothing.

// maxSpellings bounds the ids of one search.
const maxSpellings = 4 * record.ReadTogether

// search finds one record: by its id, by a job's name and key, or by what a client has sent.
type search struct {
	ID     string   `json:"id"`
	Job    string   `json:"job"`
	Route  string   `json:"route"`
	Caller string   `json:"caller"`
	Key    string   `json:"key"`
	Params []string `json:"params"`
	Form   string   `json:"-"` // which of the page's was sent
}

type findPage struct {
	known
	Error string `json:"error,omitempty"`
	// Unsearched says where the record could be all the same.
	Unsearched string `json:"unsearched,omitempty"`
	Records    []view `json:"records,omitempty"`
	Search     search `json:"-"`
}

const (
	missed = "No record was found, which does not show that the work never ran: the input may be wrong. " +
		"A record also goes when it expires or is forgotten, and work without effect leaves none."
	several = "Several records fit."
)

func (x *exchange) searchForms() {
	known, err := x.known()
	if err != nil && x.wantsJSON() {
		x.failWith(err)
		return
	}
	x.answer(http.StatusOK, "find", findPage{known: known})
}

func (x *exchange) find() {
	var s search
	if !x.read(&s, func(form url.Values) {
		s = search{ID: form.Get("id"), Job: form.Get("job"), Route: form.Get("route"), Caller: form.Get("caller"), Key: form.Get("key"), Form: form.Get("by")}
		s.Params = lines(form.Get("params"))
	}) {
		return
	}
	known, found, err := x.lookFor(s)
	switch p := (findPage{known: known, Records: viewsOf(found), Search: s}); {
	case len(found) == 1 && x.wantsJSON():
		x.query.Set("id", found[0].ID)
		x.show()
	case len(found) == 1:
		x.redirect(address("record", "id", found[0].ID))
	case len(found) > 1:
		p.Error = several
		x.answer(http.StatusMultipleChoices, "find", p)
	case err != nil:
		status, f := failureOf(err)
		p.Error = f.Error
		x.answerFailure(status, "find", p, f)
	default:
		p.Error, p.Unsearched = missed, s.unsearched(known)
		x.answer(http.StatusNotFound, "find", p)
	}
}

// lookFor tries the search as it was typed, and surveys the store for other spellings only if that finds nothing.
func (x *exchange) lookFor(s search) (k known, found []operator.Entry, err error) {
	if found, _ = x.records.FindAll(x.r.Context(), s.ids(known{})[:1]); len(found) > 0 { // the second try reports a failure
		return k, found, nil
	}
	k, surveyErr := x.known()
	found, err = x.records.FindAll(x.r.Context(), s.ids(k))
	return k, found, cmp.Or(err, surveyErr)
}

// byKey reports whether the search is for an id, or for the key of a job or of once.Do.
func (s search) byKey() bool {
	return s.ID != "" || s.Job != "" || s.Form == "job" || s.Form == "" && s.Route == "" && s.Caller == ""
}

// unsearched says what a search that has found nothing could not try.
func (s search) unsearched(k known) string {
	const request = "A request, and a job that ran in one, is not found by an order's number or a note: give its route, caller and key."
	switch {
	case len(s.ids(k)) == maxSpellings:
		return "There were too many ways to read this search, and not all were tried. Give the job's name or the route exactly."
	case s.Job != "" && !slices.Contains(k.Names, strings.TrimSpace(s.Job)):
		return fmt.Sprintf("This server knows no job named %q. ", s.Job) + request
	case s.Job != "":
		return request
	case s.byKey() && len(k.Names) == 0:
		return "This server knows no job's name, so no job was searched: give the name too. " + request
	case s.byKey():
		return "Only the jobs named " + strings.Join(k.Names, ", ") + " were searched; for another, give its name. " + request
	case len(k.fitting(s.Route, nil)) == 0:
		return "This server knows no such route, so it could not tell which parts of the path are parameters. Give the route as the router " +
			"has it, as in POST /orders/:id/pay, or as WithScope or Formerly names it."
	}
	return "The caller must be the very value that the guard reads, such as a user's id. If another server gives this route WithScope or Formerly, give that name."
}

// ids starts with that of the search as it was typed.
func (s search) ids(k known) (ids []string) {
	if s.byKey() {
		text, names := s.ID+s.Key, k.Names
		if ids = spellings(text); s.Job != "" {
			ids, names = nil, spellings(s.Job)
		}
		for _, name := range names {
			for _, key := range spellings(text) {
				ids = append(ids, record.JobID(name, key))
			}
		}
	}
	if s.ID != "" || s.Job != "" || s.Form == "job" {
		return ids[:min(len(ids), maxSpellings)]
	}
	callers, requestKeys := valuesOf(s.Caller), valuesOf(s.Key)
	for _, route := range k.routesFor(s.Route, s.Params) {
		for _, caller := range callers {
			for _, key := range requestKeys {
				if ids = append(ids, idempotency.RecordID(route.scope, caller, key, route.params...)); len(ids) >= maxSpellings {
					return ids[:maxSpellings]
				}
			}
		}
	}
	return ids
}

// spellings returns a text as it is, and without the spaces, the header's name and the quotes that are pasted with it.
func spellings(text string) []string {
	all := []string{text, strings.TrimSpace(text)}
	if name, value, ok := strings.Cut(all[1], ":"); ok && strings.EqualFold(name, "Idempotency-Key") {
		all = append(all, strings.TrimSpace(value))
	}
	last := all[len(all)-1]
	if unquoted, err := strconv.Unquote(last); err == nil {
		all = append(all, unquoted)
	}
	return slices.Compact(append(all, strings.Trim(last, `"'“”`)))
}

// valuesOf returns what a by.Key may have made of a caller or key: one value or by.Join of several, perhaps with by.Fold.
func valuesOf(text string) (values []string) {
	for _, text := range slices.Compact([]string{text, strings.ToLower(text)}) {
		values = append(values, spellings(text)...)
		words := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) })
		for _, parts := range [][]string{lines(text), words} {
			for i, part := range parts {
				plain := spellings(part)
				parts[i] = plain[len(plain)-1]
			}
			if joined := keys.Joined(parts); len(parts) > 1 && !slices.Contains(values, joined) {
				values = append(values, joined)
			}
		}
	}
	return values
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\r' || r == '\n' })
}

// Here is empty, since a search has no address to come back to.
func (findPage) Here() string { return "" }
