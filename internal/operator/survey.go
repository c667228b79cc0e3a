package operator

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ginonce/ginonce/internal/record"
)

// Groups are the conditions that unfinished work is counted under, the most urgent first.
var Groups = []record.Condition{record.JobNeedsPerson, record.JobUnreadable, record.JobFailing, record.JobDue, record.JobRunning, record.JobAwaiting}

// GroupOf returns the one of Groups that a condition is counted under.
func GroupOf(condition record.Condition) record.Condition {
	switch condition {
	case record.JobTimedOut, record.JobSetAside:
		return record.JobFailing
	case record.JobDelayed, record.JobDebounced:
		return record.JobAwaiting
	}
	return condition
}

// Item is a piece of unfinished work.
type Item struct {
	Entry
	Name      string // of its job, if it has one
	Condition record.Condition
}

// Query says which part of the unfinished work a survey reads.
type Query struct {
	Name string // of the only job whose entries are read; empty for all
	From string // an earlier survey's Next, or empty
	// The listing is read until it has given Enough items that are Wanted, or MaxBacklog of any kind.
	Wanted func(Item) bool
	Enough int
}

// Survey is one reading of the unfinished work. Whatever is said of how much there is comes from here.
type Survey struct {
	Items []Item      // each once: the most urgent first, and then the oldest
	Jobs  []JobSurvey // by name
	// Next is where the work starts that was not read. A job may be in that part too.
	Next string
	// Incomplete means that work may be missing, since a scan is under way or a part of the store is away.
	Incomplete bool
}

// entriesCursor starts a cursor among the entries of one name, which are read once the listing has ended.
const entriesCursor = "@"

// Survey reads the listing, and the jobs that it leaves out. With an error it returns what it could read.
func (s Store) Survey(ctx context.Context, q Query) (survey Survey, err error) {
	var listed []Item
	at, pastListing := strings.CutPrefix(q.From, entriesCursor)
	if !pastListing {
		listed, err = s.readListing(ctx, q, &survey)
	}
	if pastListing || q.From == "" {
		from, _ := strconv.ParseInt(at, 10, 64) // what is no cursor starts at the beginning
		var jobsErr error
		survey.Jobs, jobsErr = s.surveyNames(ctx, q.Name, from)
		err = cmp.Or(err, jobsErr)
	}
	survey.merge(listed)
	switch {
	case q.Name == "" || survey.Next != "":
	case len(survey.Jobs) == 1 && survey.Jobs[0].Cut:
		survey.Next = entriesCursor + strconv.FormatInt(survey.Jobs[0].next, 10)
	case !pastListing && q.From != "":
		survey.Next = entriesCursor
	}
	survey.Incomplete = survey.Incomplete || err != nil
	return survey, err
}

func (s Store) readListing(ctx context.Context, q Query, survey *Survey) (items []Item, failure error) {
	pages, wanted := 0, 0
	for page, err := range s.Pages(ctx, q.From) {
		for _, e := range page.Entries {
			item := Item{Entry: e, Condition: ConditionOf(e.Record)}
			if e.Job != nil {
				item.Name = e.Job.Name
			}
			if items = append(items, item); q.Wanted(item) {
				wanted++
			}
		}
		survey.Next, survey.Incomplete, failure = page.Next, page.Partial, cmp.Or(failure, err)
		if pages++; pages == record.MaxBacklog/PageSize || page.Next != "" && (wanted >= q.Enough || err != nil) {
			break
		}
	}
	return items, failure
}

func (s Store) surveyNames(ctx context.Context, only string, from int64) ([]JobSurvey, error) {
	backlogs, err := s.Backlogs(ctx)
	backlogs = slices.DeleteFunc(backlogs, func(b record.Backlog) bool { return only != "" && b.Name != only })
	surveys := make([]JobSurvey, len(backlogs))
	var group errgroup.Group
	group.SetLimit(2)
	for i, backlog := range backlogs {
		group.Go(func() (err error) {
			surveys[i], err = s.SurveyJobs(ctx, backlog, from)
			return err
		})
	}
	return surveys, cmp.Or(group.Wait(), err)
}

// merge takes each piece of work once. Of two readings the jobs' own is the later, and knows an unreadable job's name.
func (s *Survey) merge(listed []Item) {
	seen := map[string]bool{}
	for _, jobs := range s.Jobs {
		for _, item := range jobs.items {
			seen[item.ID], s.Items = true, append(s.Items, item)
		}
	}
	for _, item := range listed {
		if seen[item.ID] {
			continue
		}
		s.Items = append(s.Items, item)
		if at := slices.IndexFunc(s.Jobs, func(j JobSurvey) bool { return j.Name == item.Name }); at >= 0 && item.DueIn() == 0 {
			unread := s.Jobs[at].Unread
			unread[record.JobDue] = max(unread[record.JobDue]-1, 0)
		}
	}
	slices.SortFunc(s.Items, func(a, b Item) int {
		return cmp.Or(slices.Index(Groups, GroupOf(a.Condition))-slices.Index(Groups, GroupOf(b.Condition)), ByAge(a.Entry, b.Entry))
	})
}
