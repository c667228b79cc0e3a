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
	// Cut means that there may be more than were read. Unread counts those that are known to be due, up to MaxBacklog, or to wait.
	Cut    bool
	Unread map[record.Condition]int
	Late   time.Duration // of the job that has waited longest for a worker
	// Behind means that a worker with room would have taken that job. Unserved means that no worker is at work either.
	Behind, Unserved bool

	items  []Item
	next   int64 // the time of the first entry that was not read
	served bool  // a worker is at one of the jobs
}

// SurveyJobs reads PageSize of a name's jobs that are due from a time on. From 0 it also reads as many that are not due yet.
func (s Store) SurveyJobs(ctx context.Context, backlog record.Backlog, from int64) (JobSurvey, error) {
	survey := JobSurvey{Name: backlog.Name, Unread: map[record.Condition]int{}}
	entries, err := s.entries(ctx, backlog.Name, from)
	if len(entries) == PageSize {
		survey.cutAt(entries[PageSize-1], entries[0])
	}
	mayBeMoreDue := survey.Cut && from == 0 && entries[PageSize-1].Wait <= 0
	if mayBeMoreDue {
		var later []record.Scheduled
		last := entries[PageSize-1]
		later, err = s.entries(ctx, backlog.Name, last.At-last.Wait.Milliseconds()+1)
		entries = append(entries, later...)
	}
	if err == nil {
		err = s.readJobs(ctx, &survey, entries)
	}
	if mayBeMoreDue { // they count as due, though they may have failed
		survey.Unread[record.JobDue] += max(backlog.Count-PageSize, 0)
	}
	survey.Behind = survey.Late >= takenWithin
	survey.Unserved = survey.Behind && !survey.served && !slices.Contains(s.WorkedHere(), backlog.Name)
	return survey, err
}

// cutAt notes that a later survey has to go on from an entry, unless it has to from an earlier one.
func (j *JobSurvey) cutAt(unread, first record.Scheduled) {
	next := max(unread.At, first.At+1) // or a crowded millisecond would never end
	if !j.Cut || next < j.next {
		j.Cut, j.next = true, next
	}
}

// readJobs adds the entries' jobs to the survey, also those that are no more than a start in the inbox so far.
func (s Store) readJobs(ctx context.Context, survey *JobSurvey, entries []record.Scheduled) error {
	earliest, times := map[string]record.Scheduled{}, map[string]int{}
	for _, e := range slices.Backward(entries) {
		earliest[e.ID] = e
		times[e.ID]++
	}
	add := func(id string, r *record.Record) { survey.add(earliest[id], r) }
	var started []record.Scheduled
	err := s.readEach(ctx, scheduledIDs(entries), func(id string, r *record.Record) {
		switch open := r != nil && r.HasOpenJob(); {
		case mayHaveStarts(id, r) && (!open || times[id] > 1): // an open job has an entry besides its messages
			started = append(started, earliest[id])
		case r != nil:
			add(id, r)
		}
	})
	started = record.MergeEntries(started, len(started))
	read := min(len(started), maxInboxes)
	for _, e := range started[read:] {
		if survey.cutAt(e, entries[0]); e.Wait > 0 {
			survey.Unread[record.JobAwaiting]++
		} else {
			survey.Unread[record.JobDue]++
		}
	}
	return cmp.Or(err, s.viewEach(ctx, scheduledIDs(started[:read]), add))
}

func (j *JobSurvey) add(entry record.Scheduled, r *record.Record) {
	condition := ConditionOf(r)
	if r.Condition() == "" {
		return
	}
	j.served = j.served || r.InProgress()
	if group := GroupOf(condition); (group == record.JobDue || group == record.JobFailing) && r.DueIn() == 0 {
		j.Late, j.served = max(j.Late, -entry.Wait), j.served || entry.Wait > 0 // a worker has taken its entry
	}
	j.items = append(j.items, Item{Entry{entry.ID, summary(r)}, j.Name, condition})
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

// isBackingOff does not hold for a job that is set aside, since that may kill the server that tries it.
func isBackingOff(r *record.Record) bool {
	return !r.InProgress() && GroupOf(r.Condition()) == record.JobFailing && r.CurrentJob().Pause == record.BackingOff && r.DueIn() > 0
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
			if r != nil && !seen[id] && isBackingOff(r) {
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
