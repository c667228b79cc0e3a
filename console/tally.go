package console

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
)

// tally is the one count of a page. Its headline, its tiles and its table of names are sums of the same numbers.
type tally struct {
	Unfinished  int                      `json:"unfinished"`
	ByCondition map[record.Condition]int `json:"conditions"`

	Names []nameRow `json:"-"` // the first has no name if there is work that is no job
	// AtLeast means that there may be more than was counted. Incomplete is one reason: see operator.Survey.
	AtLeast, Incomplete bool `json:"-"`
}

// nameRow is the unfinished work of one job's name.
type nameRow struct {
	Name     string
	Counts   map[record.Condition]int
	AtLeast  bool
	Late     time.Duration
	Behind   bool
	Unserved bool
}

func tallyOf(survey operator.Survey, f filter) tally {
	cut := survey.Next != "" || f.From != "" || survey.Incomplete
	t := tally{ByCondition: map[record.Condition]int{}, AtLeast: cut, Incomplete: survey.Incomplete}
	rows := map[string]nameRow{}
	add := func(name string, condition record.Condition, n int) {
		if rows[name].Counts == nil {
			rows[name] = nameRow{Name: name, Counts: map[record.Condition]int{}, AtLeast: cut}
		}
		rows[name].Counts[condition] += n
		t.ByCondition[condition] += n
		t.Unfinished += n
	}
	for _, item := range survey.Items {
		if f.covers(item) {
			add(item.Name, operator.GroupOf(item.Condition), 1)
		}
	}
	for _, jobs := range survey.Jobs {
		for group, n := range jobs.Unread {
			if n > 0 {
				add(jobs.Name, group, n)
			}
		}
		if row, counted := rows[jobs.Name]; counted { // otherwise its entries are orphans
			row.AtLeast, row.Late, row.Behind, row.Unserved = cut || jobs.Cut, jobs.Late, jobs.Behind, jobs.Unserved
			rows[jobs.Name] = row
		}
		t.AtLeast = t.AtLeast || jobs.Cut
	}
	t.Names = slices.SortedFunc(maps.Values(rows), func(a, b nameRow) int { return strings.Compare(a.Name, b.Name) })
	return t
}

// Columns returns the conditions that have a tile, and a column in the table of names.
func (t tally) Columns() []record.Condition {
	return slices.DeleteFunc(slices.Clone(operator.Groups), func(c record.Condition) bool {
		return c == record.JobUnreadable && t.ByCondition[c] == 0
	})
}

// Count returns how much work is in a condition.
func (t tally) Count(condition record.Condition) int { return t.ByCondition[condition] }

// Unserved returns the names whose jobs are due while no worker takes any.
func (t tally) Unserved() (names []string) {
	for _, row := range t.Names {
		if row.Unserved {
			names = append(names, row.Name)
		}
	}
	return names
}

// HasJobs reports whether any of the work is a job.
func (t tally) HasJobs() bool {
	return slices.ContainsFunc(t.Names, func(row nameRow) bool { return row.Name != "" })
}
