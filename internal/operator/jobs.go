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
	Name string
	// Cut means that there may be more than were read. Unread is how many of those are due, up to MaxBacklog.
	Cut    bool
	Unread int
	Late   time.Duration // of the job that has waited longest for a worker
	// Behind means that a worker with room would have taken that job. Unserved means that no worker is at work either.
	Behind, Unserved bool

	items []Item
	next  int64 // the time of the first entry that was not read
}

// SurveyJobs reads PageSize of a name's jobs that are due from a time on. From 0 it also reads as many that are not due yet.
func (s Store) SurveyJobs(ctx context.Context, backlog record.Backlog, from int64) (JobSurvey, error) {
	survey := JobSurvey{Name: backlog.Name}
	entries, err := s.entries(ctx, backlog.Name, from)
	if survey.Cut = len(entries) == PageSize; survey.Cut {
		survey.next = max(entries[PageSize-1].At, entries[0].At+1) // or a crowded millisecond would never end
	}
	if survey.Cut && from == 0 && entries[0].Wait <= 0 {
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
	served, anyDue := slices.Contains(s.WorkedHere(), backlog.Name), false
	err = s.readEach(ctx, scheduledIDs(entries), func(id string, r *record.Record) {
		if r == nil || r.Condition() == "" {
			return
		}
		survey.items = append(survey.items, Item{Entry{id, summary(r)}, backlog.Name, ConditionOf(r)})
		condition := r.Condition()
		if (condition == record.JobDue || condition == record.JobFailing) && r.DueIn() == 0 {
			survey.Late, served = max(survey.Late, -waits[id]), served || waits[id] > 0 // a worker has taken its entry
		}
		served, anyDue = served || r.InProgress(), anyDue || condition == record.JobDue
	})
	if survey.Cut && from == 0 && anyDue { // they count as due, though they may have failed
		survey.Unread = max(backlog.Count-dueRead, 0)
	}
	survey.Behind = survey.Late >= takenWithin
	survey.Unserved = survey.Behind && !served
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

// CancelWithoutStep forgets a step and cancels its job in one write, so that no worker runs the step in between.
func (s Store) CancelWithoutStep(ctx context.Context, id, step string) error {
	return s.change(ctx, id, history.Entry{Event: history.Cancelled, Step: step}, func(found *record.Record) (*record.Record, error) {
		return OnCancelWithoutStep(found, step)
	})
}

// OnCancelWithoutStep is the transition of CancelWithoutStep.
func OnCancelWithoutStep(found *record.Record, step string) (*record.Record, error) {
	without, err := record.OnSettleStep(found, step, "")
	if err != nil {
		return nil, err
	}
	return record.OnCancel(without)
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
