package console

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

const pageSize = 50

type listPage struct {
	Records []view         `json:"records"`
	Total   int            `json:"total"`
	Counts  map[string]int `json:"counts"` // by state
	Labels  map[string]int `json:"labels"`
	Matches int            `json:"matches"`
	Page    int            `json:"page"`
	Pages   int            `json:"pages"`
	// Partial means that records may be missing, because a scan is under way or part of the store is away.
	Partial bool `json:"partial"`

	Label, Note string `json:"-"`
	Oldest      *view  `json:"-"`
	Search      search `json:"-"`
}

// search is the form that finds one record: by its id or a job's key, or by what a client has sent.
type search struct {
	ID     string   `json:"id"`
	Route  string   `json:"route"`
	Caller string   `json:"caller"`
	Key    string   `json:"key"`
	Params []string `json:"params"`
	Failed bool     `json:"-"`
}

func (x *exchange) list() { x.listWith(http.StatusOK, search{}) }

func (x *exchange) listWith(status int, s search) {
	entries, partial, err := x.records.Unfinished(x.r.Context())
	if err != nil && len(entries) == 0 {
		x.failWith(err, "")
		return
	}
	query := x.r.URL.Query()
	p := listPage{
		Records: []view{}, Total: len(entries), Counts: map[string]int{}, Labels: map[string]int{}, Partial: partial || err != nil,
		Label: query.Get("label"), Note: strings.TrimSpace(query.Get("note")), Search: s,
	}
	for _, e := range entries {
		p.Counts[e.Status()]++
		p.Labels[e.Label]++
		if p.Oldest == nil && !e.Unreadable() {
			p.Oldest = new(viewOf(e.ID, e.Record))
		}
	}
	entries = slices.DeleteFunc(entries, func(e record.Entry) bool { return !p.matches(e) })
	p.Matches, p.Pages = len(entries), max((len(entries)+pageSize-1)/pageSize, 1)
	asked, _ := strconv.Atoi(query.Get("page")) // nonsense gives the first
	p.Page = min(max(asked, 1), p.Pages)
	for _, e := range entries[(p.Page-1)*pageSize : min(p.Page*pageSize, len(entries))] {
		p.Records = append(p.Records, viewOf(e.ID, e.Record))
	}
	x.answer(status, "list", p)
}

func (p listPage) matches(e record.Entry) bool {
	hasNote := slices.ContainsFunc(e.Notes, func(n record.Note) bool { return strings.Contains(strings.ToLower(n.Value), strings.ToLower(p.Note)) })
	return (p.Label == "" || e.Label == p.Label) && (p.Note == "" || hasNote)
}

// Turn returns the query of a neighbouring page.
func (p listPage) Turn(by int) string {
	return "?" + url.Values{"label": {p.Label}, "note": {p.Note}, "page": {strconv.Itoa(p.Page + by)}}.Encode()
}

func (x *exchange) find() {
	var s search
	if !x.read(&s, func(form url.Values) {
		s = search{ID: form.Get("id"), Route: form.Get("route"), Caller: form.Get("caller"), Key: form.Get("key")}
		s.Params = strings.FieldsFunc(form.Get("params"), func(r rune) bool { return r == '\r' || r == '\n' })
	}) {
		return
	}
	trim := strings.TrimSpace // pasted text often has some
	ids := []string{s.ID, trim(s.ID)}
	if s.ID == "" {
		ids = []string{idempotency.RecordID(s.Route, s.Caller, s.Key, s.Params...), idempotency.RecordID(trim(s.Route), trim(s.Caller), trim(s.Key), s.Params...)}
	}
	var err error
	for _, id := range ids {
		var found *record.Record
		found, err = x.records.Find(x.r.Context(), id)
		switch {
		case found != nil && x.wantsJSON():
			x.answer(http.StatusOK, "record", viewOf(id, found))
			return
		case found != nil:
			x.redirect(url.Values{"id": {id}})
			return
		}
	}
	if x.wantsJSON() || !errors.Is(err, record.ErrNotFound) {
		x.failWith(err, "")
		return
	}
	s.Failed = true
	x.listWith(http.StatusNotFound, s)
}
