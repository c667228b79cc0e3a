package console

import (
	"context"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
)

// retryTimeout is how long one request goes on making jobs due.
const retryTimeout = 10 * time.Second

// nameRow is the jobs of one name that have not ended.
type nameRow struct {
	Name        string        `json:"name"`
	Due         int           `json:"due"`
	Running     int           `json:"running"`
	Failing     int           `json:"failing"`
	NeedsPerson int           `json:"needs_person"`
	Unreadable  int           `json:"unreadable"`
	AtLeast     bool          `json:"at_least"` // there may be more than were counted
	Late        time.Duration `json:"late_ns"`
	Behind      bool          `json:"behind"`
	Unserved    bool          `json:"unserved"`
}

func rowOf(s operator.JobSurvey) nameRow {
	return nameRow{
		Name: s.Name, Due: s.Counts[record.JobDue], Running: s.Counts[record.JobRunning], Failing: s.Counts[record.JobFailing],
		NeedsPerson: s.Counts[record.JobNeedsPerson], Unreadable: s.Counts[record.JobUnreadable],
		AtLeast: s.Cut, Late: s.Late, Behind: s.Behind, Unserved: s.Unserved,
	}
}

// overview returns what it could read, even with an error.
func (x *exchange) overview() ([]nameRow, error) {
	backlogs, err := x.records.Backlogs(x.r.Context())
	if err != nil {
		return nil, err
	}
	rows := make([]nameRow, len(backlogs))
	var surveys errgroup.Group
	surveys.SetLimit(2)
	for i, backlog := range backlogs {
		surveys.Go(func() error {
			survey, err := x.records.SurveyJobs(x.r.Context(), backlog)
			rows[i] = rowOf(survey)
			return err
		})
	}
	err = surveys.Wait()
	return slices.DeleteFunc(rows, func(row nameRow) bool { return row == nameRow{Name: row.Name} }), err // their entries are stray
}

type jobsPage struct {
	Names []nameRow `json:"names"`
	// The rest is of one name.
	Jobs      []view `json:"jobs,omitempty"`
	Matches   int    `json:"-"`
	Name      string `json:"-"`
	Condition string `json:"-"`
}

// Here is this page's address.
func (p jobsPage) Here() string { return address("jobs", "name", p.Name, "condition", p.Condition) }

var byUrgency = []record.Condition{record.JobNeedsPerson, record.JobUnreadable, record.JobFailing, record.JobRunning, record.JobDue}

func (x *exchange) jobs() {
	p := jobsPage{Name: x.query.Get("name"), Condition: x.query.Get("condition")}
	var err error
	if p.Name == "" {
		p.Names, err = x.overview()
	} else {
		err = x.addJobs(&p)
	}
	if err != nil {
		x.failWith(err)
		return
	}
	x.answerWith(x.takeNotice(p.Name), http.StatusOK, "jobs", p)
}

func (x *exchange) addJobs(p *jobsPage) error {
	backlogs, err := x.records.Backlogs(x.r.Context())
	survey := operator.JobSurvey{Name: p.Name}
	if at := slices.IndexFunc(backlogs, func(b record.Backlog) bool { return b.Name == p.Name }); at >= 0 {
		survey, err = x.records.SurveyJobs(x.r.Context(), backlogs[at])
	}
	p.Names = []nameRow{rowOf(survey)}
	for _, condition := range byUrgency {
		for _, e := range survey.Jobs {
			if e.Condition() != condition || p.Condition != "" && p.Condition != string(condition) {
				continue
			}
			if p.Matches++; len(p.Jobs) < pageSize {
				p.Jobs = append(p.Jobs, viewOf(e.ID, e.Record))
			}
		}
	}
	return err
}

func (x *exchange) retryAll() {
	name := x.query.Get("name")
	if name == "" {
		x.fail(http.StatusUnprocessableEntity, "Give the name of the jobs.")
		return
	}
	tried, more, err := x.records.TryAllNow(context.WithoutCancel(x.r.Context()), name, retryTimeout, func(id string) {
		x.logDecision(decision{Action: retry}, id, name, true)
	})
	switch {
	case err != nil && tried == 0:
		x.failWith(err)
	case x.wantsJSON():
		x.answer(http.StatusOK, "", map[string]any{"done": retry, "jobs": tried, "more": more})
	default:
		x.leaveNotice(name, map[bool]string{false: "tried", true: "more"}[more], tried)
		x.redirect(address("jobs", "name", name))
	}
}
