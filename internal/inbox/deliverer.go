// Package inbox brings starts and wakes to a job's record, which an attempt may own meanwhile.
// Plan decides what messages do there, and a Deliverer carries that out.
package inbox

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// maxTries bounds how often a caller loses a record to others before it gives up.
const maxTries = 3

// Deliverer serves the inboxes of one store.
type Deliverer struct {
	store     record.Backend
	log       *report.Reporter
	listeners sync.Map
}

// NewDeliverer returns that of a back end.
func NewDeliverer(store record.Backend, log *report.Reporter) *Deliverer {
	return &Deliverer{store: store, log: log}
}

// Mail is a job's record, which may be nil, and what its messages would do to that.
type Mail struct {
	id    string
	Found *record.Record
	*Delivery
	more bool // there may be messages that were not read
}

// mailOf reads the messages of a record that has just been read.
func (d *Deliverer) mailOf(ctx context.Context, id string, found *record.Record, occasion Occasion) (*Mail, error) {
	messages, err := d.store.Messages(ctx, id)
	return &Mail{id, found, Plan(found, messages, occasion, time.Now()), len(messages) == record.MaxMessages}, err
}

// ReadMail is for a decision on a record that has just been read, and may be nil or Unreadable. A decision that stores
// nothing has no swap to check it, so the mail's record is read again, until it has stayed as it was beside its messages.
func (d *Deliverer) ReadMail(ctx context.Context, id string, found *record.Record) (*Mail, error) {
	for record.IsJobID(id) && (found == nil || !found.Unreadable()) {
		mail, err := d.mailOf(ctx, id, found, OnDemand)
		if err == nil && mail.more {
			if mail, err = d.Deliver(ctx, id); err == nil { // which leaves few
				mail, err = d.mailOf(ctx, id, mail.Found, OnDemand)
			}
		}
		if err == nil {
			found, err = record.ReadOrNil(ctx, d.store, id)
		}
		if err != nil || isSame(found, mail.Found) {
			return mail, err
		}
	}
	return &Mail{id: id, Found: found, Delivery: &Delivery{Record: found}}, nil
}

// Deliver carries out all that a job's messages can do on their arrival. Of what it returns, Found may be outdated by then.
func (d *Deliverer) Deliver(ctx context.Context, id string) (*Mail, error) {
	for lost := 0; lost < maxTries; {
		found, err := record.ReadOrNil(ctx, d.store, id)
		if err != nil {
			return nil, err
		}
		mail, err := d.mailOf(ctx, id, found, OnArrival)
		if err != nil {
			return nil, err
		}
		switch _, held, err := d.CarryOut(ctx, mail, 0); {
		case err != nil:
			return nil, err
		case !held:
			lost++
		case !mail.more || mail.Delivered == nil:
			return mail, nil
		}
	}
	return nil, record.ErrInProgress
}

// CarryOut stores the mail's record, if that has changed, and then discards what is delivered. The job's entry is due
// with the job, but no sooner than notBefore. It reports false if the record is no longer the one that was found.
func (d *Deliverer) CarryOut(ctx context.Context, mail *Mail, notBefore time.Duration) (due record.Due, held bool, err error) {
	if mail.Delivered != nil {
		ctx = record.ForDelivery(ctx)
	}
	postpones := mail.Kept != nil && mail.Wait > 0
	if postpones { // first, so that whoever changes the record after the check below can make them due again
		if err := d.store.PostponeMessages(ctx, mail.Kept, mail.Wait); err != nil {
			return due, false, err
		}
	}
	switch next := mail.Record; {
	case next == mail.Found && mail.Delivered == nil && !postpones:
		held = true
	case next == mail.Found:
		held, err = d.stillIs(ctx, mail.id, next)
	case next != nil && (next.HasOpenJob() || mail.Found == nil): // only SwapDue creates a record
		wait := max(next.LookIn(time.Now()), notBefore)
		if due, held, err = d.store.SwapDue(ctx, mail.id, mail.Found, next, wait); wait == 0 {
			d.Announce(next.Job.Name)
		}
	default:
		held, err = d.store.Swap(ctx, mail.id, mail.Found, next)
	}
	if !held || err != nil {
		return due, held, err
	}
	for _, refusal := range mail.Refusals {
		d.log.Log(report.Each, slog.LevelError, "a start that committed in a transaction is dropped, since its key was taken meanwhile", "id", mail.id, "error", refusal)
	}
	if m := mail.Unreadable; m != nil {
		d.log.Log(report.Rarely, slog.LevelError, "the start of a job is unreadable", "id", m.ID, "job", m.Name, "error", m.Start.ReadErr)
	}
	if mail.Merged != nil {
		_, err = d.store.Post(ctx, *mail.Merged, 0)
	}
	if mail.Delivered != nil && err == nil {
		err = d.store.Discard(ctx, mail.Delivered)
	}
	return due, true, err
}

// stillIs is to messages that change nothing what the swap is to the others. They may have come after an attempt that
// the record, which was read before them, does not show. And a record that has taken them must be safe and due before they go.
func (d *Deliverer) stillIs(ctx context.Context, id string, found *record.Record) (bool, error) {
	now, err := d.store.ReadConfirmed(ctx, id)
	if same := isSame(now, found); err != nil || !same || now == nil {
		return same, err
	}
	return true, d.ensureDue(ctx, id, now)
}

// isSame reports whether two readings of a record, which may be nil, are alike but for the steps of one attempt.
func isSame(a, b *record.Record) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Owner == b.Owner && a.State == b.State && a.Attempts == b.Attempts
}

// DeliverAfterAttempt takes what has come during an attempt, and reports whether that has succeeded.
func (d *Deliverer) DeliverAfterAttempt(id string) bool {
	messages, err := d.store.Messages(context.Background(), id)
	if len(messages) > 0 {
		_, err = d.Deliver(context.Background(), id)
	}
	return err == nil
}

// WithLatestInput gives a run that is about to begin the input that has come since. It returns the entry and the record
// as they then are. The lease is that for which the entry was taken.
func (d *Deliverer) WithLatestInput(ctx context.Context, due record.Due, found *record.Record, lease time.Duration) (record.Due, *record.Record, error) {
	mail, err := d.mailOf(ctx, due.ID, found, OnDemand)
	if err != nil || mail.Record == found {
		return due, found, err
	}
	moved, held, err := d.CarryOut(ctx, mail, lease)
	if err != nil {
		return due, nil, err
	}
	if moved.ID != "" {
		due = moved
	}
	if !held {
		return due, nil, record.ErrInProgress
	}
	found, err = d.store.Read(ctx, due.ID)
	return due, found, err
}

// View is Read for whoever asks about a job. It shows the record as the starts in its inbox will make it, and stores nothing.
func (d *Deliverer) View(ctx context.Context, id string) (*record.Record, error) {
	found, err := record.ReadOrNil(ctx, d.store, id)
	if err == nil && record.IsJobID(id) && (found == nil || found.TakesStarts()) {
		var messages []record.Message
		if messages, err = d.store.Messages(ctx, id); err != nil {
			return nil, err
		}
		if found, err = record.ReadOrNil(ctx, d.store, id); err == nil { // it has any start that was discarded meanwhile
			found = Preview(found, messages, time.Now())
		}
	}
	switch {
	case err != nil:
		return found, err
	case found == nil:
		return nil, record.ErrNotFound
	}
	return found, found.ReadErr
}

// ensureDue is for a caller who relies on another's start. That writer may have failed, or died, before its entry was safe.
func (d *Deliverer) ensureDue(ctx context.Context, id string, found *record.Record) (err error) {
	if found.HasOpenJob() && found.Attempts == 0 {
		_, err = d.store.Schedule(ctx, found.Job.Name, id, found.DueIn())
	}
	return err
}
