package console

import (
	"net/http"
	"net/url"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// retryTimeout is how long one request goes on making jobs due.
const retryTimeout = 10 * time.Second

// jobs is the list as a script gets it by name. A browser gets the list itself.
func (x *exchange) jobs() {
	if !x.wantsJSON() {
		x.list()
		return
	}
	p, ok := x.survey(false)
	if !ok {
		return
	}
	answer := struct {
		Names   []jobCounts `json:"names"`
		Jobs    []view      `json:"jobs,omitempty"`
		Pages   int         `json:"pages,omitempty"`
		Next    string      `json:"next,omitempty"`
		Partial bool        `json:"partial"`
	}{Names: []jobCounts{}, Partial: p.Partial}
	for _, row := range p.Names {
		if row.Name != "" {
			answer.Names = append(answer.Names, countsOf(row))
		}
	}
	if p.Name != "" {
		answer.Jobs, answer.Pages, answer.Next = p.Records, p.Pages, p.Next
		if len(p.Names) == 0 {
			answer.Names = append(answer.Names, jobCounts{Name: p.Name})
		}
	}
	x.answer(http.StatusOK, "", answer)
}

// jobCounts is a nameRow in JSON.
type jobCounts struct {
	Name        string        `json:"name"`
	Due         int           `json:"due"`
	Running     int           `json:"running"`
	Failing     int           `json:"failing"`
	NeedsPerson int           `json:"needs_person"`
	Unreadable  int           `json:"unreadable"`
	Waiting     int           `json:"waiting"`
	AtLeast     bool          `json:"at_least"`
	Late        time.Duration `json:"late_ns"`
	Behind      bool          `json:"behind"`
	Unserved    bool          `json:"unserved"`
}

func countsOf(row nameRow) jobCounts {
	n := row.Counts
	return jobCounts{
		Name: row.Name, Due: n[record.JobDue], Running: n[record.JobRunning], Failing: n[record.JobFailing], NeedsPerson: n[record.JobNeedsPerson],
		Unreadable: n[record.JobUnreadable], Waiting: n[record.JobAwaiting], AtLeast: row.AtLeast, Late: row.Late, Behind: row.Behind, Unserved: row.Unserved,
	}
}

func (x *exchange) retryAll() {
	name := x.query.Get("name")
	if name == "" {
		x.fail(http.StatusUnprocessableEntity, "Give the name of the jobs.")
		return
	}
	d := decision{Action: retry}
	if x.r.ContentLength != 0 && !x.read(&d, func(form url.Values) { d.Reason = form.Get("reason") }) {
		return
	}
	if invalid := d.validateReason(); invalid.Error != "" {
		invalid.Form = &d
		x.answer(http.StatusUnprocessableEntity, "error", invalid)
		return
	}
	tried, more, err := x.records.TryAllNow(x.signed(d), name, retryTimeout, func(id string) {
		x.logDecision(decision{Action: retry, Reason: d.Reason}, id, name, true)
	})
	switch {
	case err != nil && tried == 0:
		x.failWith(err)
	case x.wantsJSON():
		x.answer(http.StatusOK, "", map[string]any{"done": retry, "jobs": tried, "more": more})
	default:
		x.leaveNotice(name, map[bool]string{false: "tried", true: "more"}[more], tried)
		x.redirect(address("", "name", name))
	}
}
