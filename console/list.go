package console

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
)

const pageSize = 50

// listPage has one survey's count, and a page of the work that passes a filter.
type listPage struct {
	tally
	Records []view `json:"records"`
	// These three are of the work that the filter chooses from.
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
	Error string `json:"-"` // why nothing could be read
	// Elsewhere has the work that the filter's text is the id or job's key of, if the survey has none.
	Elsewhere []view `json:"-"`
}

type filter struct {
	Name, Condition, Label, Note, Exact, From string `json:"-"`
}

// anyCondition lets all work pass. A script must ask for it, and otherwise gets only what Watch reports.
const anyCondition = "any"

func (x *exchange) list() {
	if p, ok := x.survey(x.wantsJSON() && x.query.Get("condition") == ""); ok {
		x.answerWith(x.takeNotice(p.Name), http.StatusOK, "list", p)
	}
}

// survey has answered, unless it reports true.
func (x *exchange) survey(onlyReported bool) (p listPage, ok bool) {
	get := x.query.Get
	p = listPage{Records: []view{}, Counts: map[string]int{}, Labels: map[string]int{}, filter: filter{
		Name: get("name"), Condition: get("condition"), Label: get("label"), Note: strings.TrimSpace(get("note")), Exact: get("exact"), From: get("from"),
	}}
	query := operator.Query{Name: p.Name, From: p.From, Wanted: p.passes}
	if p.Name == "" || p.Note != "" { // otherwise the name's own entries fill the page
		query.Enough = pageSize
	}
	survey, err := x.records.Survey(x.r.Context(), query)
	p.tally, p.Next, p.Partial = tallyOf(survey, p.filter), survey.Next, survey.Incomplete || survey.Next != ""
	if err != nil && len(survey.Items) == 0 {
		status, f := failureOf(err)
		p.Error = f.Error
		x.answerFailure(status, "list", p, f)
		return p, false
	}
	var matches []operator.Item
	for _, item := range survey.Items {
		if !p.covers(item) || onlyReported && !operator.NeedsAttention(item.Record) {
			continue
		}
		p.Total++
		p.Counts[operator.BetweenRetries(item.Record).Status()]++
		p.Labels[item.Label]++
		if p.passes(item) {
			matches = append(matches, item)
		}
	}
	p.turnTo(get("page"), matches)
	if p.Note != "" && p.Matches == 0 && !x.wantsJSON() {
		found, _ := x.records.FindAll(x.r.Context(), search{ID: p.Note}.ids(x.knownHere())) // the page sends the operator to Find anyway
		p.Elsewhere = viewsOf(found)
	}
	return p, true
}

func (p *listPage) turnTo(page string, matches []operator.Item) {
	asked, _ := strconv.Atoi(page) // nonsense gives the first
	p.Matches, p.Pages = len(matches), max((len(matches)+pageSize-1)/pageSize, 1)
	p.Page = min(max(asked, 1), p.Pages)
	for _, item := range matches[(p.Page-1)*pageSize : min(p.Page*pageSize, len(matches))] {
		p.Records = append(p.Records, viewOf(item.ID, item.Record))
	}
}

// covers reports whether the page counts the item. That of a job's name counts no others.
func (f filter) covers(item operator.Item) bool { return f.Name == "" || item.Name == f.Name }

func (f filter) passes(item operator.Item) bool {
	return f.covers(item) && slices.Contains([]string{"", anyCondition, string(item.Condition), string(operator.GroupOf(item.Condition))}, f.Condition) &&
		(f.Label == "" || item.Label == f.Label) && (f.Note == "" || f.Note == item.ID || slices.ContainsFunc(textsOf(item), f.matches))
}

func textsOf(item operator.Item) (texts []string) {
	if item.Kind != record.KindHTTP { // digits would match a part of any digest
		texts = append(texts, record.JobKey(item.Name, item.ID))
	}
	for _, note := range item.Notes {
		texts = append(texts, note.Value)
	}
	return texts
}

func (f filter) matches(text string) bool {
	return text == f.Note || f.Exact == "" && strings.Contains(strings.ToLower(text), strings.ToLower(f.Note))
}

// Filtered reports whether any work that the page counts may fail its filter.
func (f filter) Filtered() bool { return cmp.Or(f.Condition, f.Label, f.Note) != "" }

func (f filter) address(from string, page int) string {
	number := ""
	if page > 1 {
		number = strconv.Itoa(page)
	}
	return address("", "name", f.Name, "condition", f.Condition, "label", f.Label, "note", f.Note, "exact", f.Exact, "from", from, "page", number)
}

// Here is this page's address.
func (p listPage) Here() string { return p.Neighbour(0) }

// Neighbour returns the address of a neighbouring page.
func (p listPage) Neighbour(by int) string { return p.address(p.From, p.Page+by) }

// Starting returns the address of the first page of the records from a cursor on.
func (p listPage) Starting(from string) string { return p.address(from, 1) }
