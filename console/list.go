package console

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
)

const pageSize = 50

// listPage counts and orders only the records that were read for it.
type listPage struct {
	Records []view         `json:"records"`
	Total   int            `json:"total"`
	Counts  map[string]int `json:"counts"` // by state
	Labels  map[string]int `json:"labels"`
	Matches int            `json:"matches"`
	Page    int            `json:"page"`
	Pages   int            `json:"pages"`
	// Partial means that records may be missing: there is a Next, or it is Incomplete.
	Partial bool   `json:"partial"`
	Next    string `json:"next,omitempty"` // where the records start that were not read

	filter
	Incomplete bool      `json:"-"` // a scan is under way, or part of the store is away
	Oldest     *view     `json:"-"`
	Jobs       []nameRow `json:"-"`
}

type filter struct {
	Label, Note, Exact, From string `json:"-"`
}

func (x *exchange) list() {
	f := filter{Label: x.query.Get("label"), Note: strings.TrimSpace(x.query.Get("note")), Exact: x.query.Get("exact"), From: x.query.Get("from")}
	p := listPage{Records: []view{}, Counts: map[string]int{}, Labels: map[string]int{}, filter: f, Next: f.From}
	var matches []operator.Entry
	parts, unscanned := 0, false
	for part, err := range x.records.Pages(x.r.Context(), f.From) {
		if err != nil && len(part.Entries)+p.Total == 0 {
			x.failWith(err)
			return
		}
		for _, e := range part.Entries {
			if p.add(e) {
				matches = append(matches, e)
			}
		}
		p.Next, p.Incomplete, unscanned = part.Next, p.Incomplete || err != nil, part.Partial
		if parts++; parts == record.MaxBacklog/operator.PageSize || p.Next != "" && len(matches) >= pageSize {
			break
		}
	}
	p.Incomplete = p.Incomplete || unscanned
	slices.SortFunc(matches, operator.ByAge)
	asked, _ := strconv.Atoi(x.query.Get("page")) // nonsense gives the first
	p.Matches, p.Pages = len(matches), max((len(matches)+pageSize-1)/pageSize, 1)
	p.Page = min(max(asked, 1), p.Pages)
	for _, e := range matches[(p.Page-1)*pageSize : min(p.Page*pageSize, len(matches))] {
		p.Records = append(p.Records, viewOf(e.ID, e.Record))
	}
	if !x.wantsJSON() && p.Here() == "" {
		var err error
		p.Jobs, err = x.overview()
		p.Incomplete = p.Incomplete || err != nil
	}
	p.Partial = p.Incomplete || p.Next != ""
	x.answer(http.StatusOK, "list", p)
}

// add counts a record, and reports whether it passes the filter.
func (p *listPage) add(e operator.Entry) bool {
	p.Total++
	p.Counts[e.Status()]++
	p.Labels[e.Label]++
	if !e.Unreadable() && (p.Oldest == nil || e.Started.Before(p.Oldest.Started)) {
		p.Oldest = new(viewOf(e.ID, e.Record))
	}
	var texts []string
	switch {
	case e.Kind == record.KindHTTP: // digits would match a part of any digest
	case e.Job != nil:
		texts = append(texts, record.JobKey(e.Job.Name, e.ID))
	default:
		texts = append(texts, e.ID)
	}
	for _, note := range e.Notes {
		texts = append(texts, note.Value)
	}
	return (p.Label == "" || e.Label == p.Label) && (p.Note == "" || p.Note == e.ID || slices.ContainsFunc(texts, p.matches))
}

func (f filter) matches(text string) bool {
	return text == f.Note || f.Exact == "" && strings.Contains(strings.ToLower(text), strings.ToLower(f.Note))
}

func (p listPage) address(from string, page int) string {
	number := ""
	if page > 1 {
		number = strconv.Itoa(page)
	}
	return address("", "label", p.Label, "note", p.Note, "exact", p.Exact, "from", from, "page", number)
}

// Here is this page's address.
func (p listPage) Here() string { return p.Neighbour(0) }

// Neighbour returns the address of a neighbouring page.
func (p listPage) Neighbour(by int) string { return p.address(p.From, p.Page+by) }

// Starting returns the address of the first page of the records from a cursor on.
func (p listPage) Starting(from string) string { return p.address(from, 1) }

// Cut reports whether there are other records than it has counted.
func (p listPage) Cut() bool { return p.Next != "" || p.From != "" }
