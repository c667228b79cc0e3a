package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/history"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// takenWithin is well over the time in which a worker with room takes a due job.
const takenWithin = 6 * runner.PollInterval

// JobSurvey is the open jobs of one name.
type JobSurvey struct {
	Name   string
	Jobs   []Entry // oldest first
	Counts map[record.Condition]int
	// Cut means that there may be more than were read. Jobs that are due are counted all the same, up to MaxBacklog.
	Cut  bool
	Late time.Duration // of the job that has waited longest for a worker
	// Behind means that a worker with room would have taken that job. Unserved means that no worker is at work either.
	Behind, Unserved bool
}

// SurveyJobs reads the first PageSize of a name's jobs that are due, and of those that are not.
func (s Store) SurveyJobs(ctx context.Context, backlog record.Backlog) (JobSurvey, error) {
	survey := JobSurvey{Name: backlog.Name, Counts: map[record.Condition]int{}}
	entries, err := s.entries(ctx, backlog.Name, 0)
	survey.Cut = len(entries) == PageSize
	if survey.Cut && entries[0].Wait <= 0 {
		var later []record.Scheduled
		last := entries[PageSize-1]
		later, err = s.entries(ctx, backlog.Name, last.At-min(last.Wait, 0).Milliseconds())
		entries = append(entries, later...)
	}
	if err != nil {
		return survey, err
	}
	waits, dueRead := map[string]time.Duration{}, 0
	for _, e := range entries {
		if _, twice := waits[e.ID]; !twice && e.Wait <= 0 {
			dueRead++
		}
		waits[e.ID] = e.Wait
	}
	taken := false
	err = s.readEach(ctx, scheduledIDs(entries), func(id string, r *record.Record) {
		if r == nil {
			return
		}
		condition := r.Condition()
		if condition == "" {
			return
		}
		survey.Jobs = append(survey.Jobs, Entry{id, summary(r)})
		survey.Counts[condition]++
		if (condition == record.JobDue || condition == record.JobFailing) && r.DueIn() == 0 {
			survey.Late, taken = max(survey.Late, -waits[id]), taken || waits[id] > 0
		}
	})
	slices.SortFunc(survey.Jobs, ByAge)
	if survey.Cut && survey.Counts[record.JobDue] > 0 { // the due ones that were not read count as such, though they may have failed
		survey.Counts[record.JobDue] += max(backlog.Count-dueRead, 0)
	}
	survey.Behind = survey.Late >= takenWithin
	survey.Unserved = survey.Behind && !taken && survey.Counts[record.JobRunning] == 0 && !slices.Contains(s.WorkedHere(), backlog.Name)
	return survey, err
}

func (s Store) entries(ctx context.Context, name string, from int64) ([]record.Scheduled, error) {
	if s.Backend.CheckJobs() != nil {
		return nil, nil //nolint:nilerr // a store that cannot keep jobs has none
	}
	return s.Entries(ctx, name, from, PageSize)
}

func scheduledIDs(entries []record.Scheduled) (ids []string) {
	for _, e := range entries {
		ids = append(ids, e.ID)
	}
	return ids
}

// TryNow ends a job's back-off. It leaves the count of its failures, and so the wait after the next.
func (s Store) TryNow(ctx context.Context, id string) error {
	return s.change(ctx, id, history.Entry{Event: history.TriedNow}, record.OnTryNow)
}

// TryAllNow is TryNow for each job of a name that is in its back-off. It calls onTried for each, several
// at a time. After timeout it stops, and reports that there may be more.
func (s Store) TryAllNow(ctx context.Context, name string, timeout time.Duration, onTried func(id string)) (tried int, more bool, err error) {
	entries, err := s.entries(ctx, name, 0)
	if len(entries) == 0 {
		return 0, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var count atomic.Int64
	seen := map[string]bool{} // a job that fails again comes up again
	for from := entries[0].At - entries[0].Wait.Milliseconds(); err == nil; {
		if entries, err = s.entries(ctx, name, from); err != nil {
			break
		}
		var failing []string
		readErr := s.readEach(ctx, scheduledIDs(entries), func(id string, r *record.Record) {
			if r != nil && !seen[id] && r.Condition() == record.JobFailing && r.DueIn() > 0 {
				seen[id], failing = true, append(failing, id)
			}
		})
		err = cmp.Or(readErr, inParallel(failing, func(id string) error {
			switch err := s.TryNow(context.WithoutCancel(ctx), id); { // lest one be tried and not told of
			case err == nil:
				count.Add(1)
				onTried(id)
			case errors.Is(err, outage.ErrUnavailable): // any other is of a job that has changed meanwhile
				return err
			}
			return ctx.Err()
		}))
		if len(entries) < PageSize {
			break
		}
		if from = entries[PageSize-1].At; len(failing) == 0 && from == entries[0].At { // or a crowded millisecond would never end
			from++
		}
	}
	if ctx.Err() != nil {
		return int(count.Load()), true, nil
	}
	return int(count.Load()), err != nil, err
}
