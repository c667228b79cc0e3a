package inbox

import (
	"context"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// How a caller's start or wake gets into the inbox, or past it.

// Send posts a message, and tells this process's workers of it.
func (d *Deliverer) Send(ctx context.Context, m record.Message, wait time.Duration) (first bool, err error) {
	if first, err = d.store.Post(ctx, m, wait); first && wait == 0 {
		d.tell(m.Name, Listener.MessageIsDue)
	}
	return first, err
}

// StartIn posts a start in a transaction. It refuses other input for a job that runs once, as far as that has committed.
func (d *Deliverer) StartIn(ctx context.Context, outbox record.Outbox, m record.Message) error {
	if err := d.store.CheckInbox(); err != nil {
		return err
	}
	if m.Start.Job.Recurrence != nil {
		return outbox.Post(ctx, m)
	}
	if posted, err := outbox.PostIfNew(ctx, m); posted || err != nil {
		return err
	}
	found, err := Peek(ctx, outbox, m.ID)
	if err != nil {
		return err
	}
	if next, err := record.OnStart(found, m.Start, 0, time.Now()); next == nil {
		return err
	}
	return outbox.Post(ctx, m)
}

// Peek is View in a transaction, with nil for no record.
func Peek(ctx context.Context, outbox record.Outbox, id string) (*record.Record, error) {
	found, messages, err := outbox.Peek(ctx, id)
	if err != nil {
		return nil, err
	}
	if found = Preview(found, messages, time.Now()); found != nil {
		err = found.ReadErr
	}
	return found, err
}

// StartUnique writes the record itself, since in the inbox a later input would replace the first.
func (d *Deliverer) StartUnique(ctx context.Context, m record.Message) (started bool, err error) {
	for { // each swap that it loses is another's progress
		found, err := d.store.ReadConfirmed(ctx, m.ID)
		if err != nil {
			return false, err
		}
		if found.IsDuplicate(m.Start) {
			if time.Since(found.Started) < record.OrphanGrace/2 { // its entry came before it, and cannot have been removed yet
				return false, nil
			}
			return false, d.ensureDue(ctx, m.ID, found)
		}
		mail, err := d.mailOf(ctx, m.ID, found, OnArrival)
		switch {
		case err != nil:
			return false, err
		case mail.View() != nil && mail.View().RunFollows:
			if found != nil && found.HasOpenJob() { // a write beside the inbox confirms another's start that waits there
				_, err = d.store.Schedule(ctx, found.Job.Name, m.ID, found.LookIn(time.Now()))
			}
			return false, err
		case found != nil && found.HasOpenJob(): // a cancelled run is being undone
			return d.Send(ctx, m, 0)
		case mail.Record == found:
			if mail.Record, err = record.OnStart(found, m.Start, 0, time.Now()); err != nil {
				return false, err
			}
			started = true
		}
		if _, held, err := d.CarryOut(ctx, mail, 0); held || err != nil {
			return started, err
		}
		started = false
	}
}

// DeliverWake changes the record itself, unless an attempt could overwrite that.
func (d *Deliverer) DeliverWake(ctx context.Context, id string) error {
	found, err := d.store.ReadConfirmed(ctx, id)
	if err != nil {
		return err
	}
	if found == nil || !found.HasOpenJob() { // any run that is still to come begins after this call
		if found, err = d.View(ctx, id); err != nil {
			return err
		}
		return found.CheckHadJob()
	}
	if next := record.OnWake(found, time.Now()); next != nil {
		mail := &Mail{id: id, Found: found, Delivery: &Delivery{Record: next}}
		if _, held, err := d.CarryOut(record.ForDelivery(ctx), mail, 0); held || err != nil {
			return err
		}
	}
	_, err = d.Send(record.ForDelivery(ctx), record.Message{Name: found.Job.Name, ID: id}, 0)
	return err
}
