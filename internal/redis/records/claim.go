package records

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
	"github.com/ginonce/ginonce/internal/report"
)

// claim is a record.Claim. It knows its record by how the value starts: with the owner, and then the state.
type claim struct {
	backend          *Backend
	id, key          string
	record, previous *record.Record
	running          string // how the value starts until End
	head             string // its first line until Replace
	resent           bool   // a copy of the claim may still be on its way to Redis
	first            *claim // the one that this has replaced; may be nil

	next *record.Record // as End got them
	over func(error)
}

func (c *claim) identify(value string) {
	_, c.running = format.OwnerOf(value)
	c.head = value[:strings.IndexByte(value, '\n')+1]
}

// undo returns the call that puts back what was there before the claim.
func (c *claim) undo() engine.Call {
	if c.first != nil {
		return c.first.undo()
	}
	return c.backend.replace(c.id, c.running, c.previous, "", ops.UnderWay)
}

func (c *claim) Renew(length time.Duration, done func(error)) {
	ops.Renew(c.backend.Engine, c.key, c.running, length+c.record.DoubtRetention, done)
}

func (c *claim) Save(step record.Step) error {
	call := engine.Call{Script: appendScript, Purpose: engine.Ending, Key: c.key, Args: [4]string{c.running, c.backend.codec.EncodeStep(c.id, step)}}
	reply, err := c.backend.Engine.Do(context.Background(), call)
	if err == nil && !reply.Wrote() {
		return lease.ErrTaken
	}
	return err
}

// Replace goes by the first line, which changes with the rest, so that a late copy cannot drop the steps that follow.
func (c *claim) Replace(next *record.Record) (record.Claim, error) {
	call := c.backend.replace(c.id, c.head, next, "", ops.UnderWay)
	call.Purpose = engine.Ending
	reply, err := c.backend.Engine.Do(context.Background(), call)
	if err == nil && !reply.Wrote() {
		err = lease.ErrTaken
	}
	if err != nil {
		return nil, err
	}
	replaced := &claim{backend: c.backend, id: c.id, key: c.key, record: next, previous: c.previous, resent: c.resent, first: c}
	replaced.identify(call.Args[1])
	return replaced, nil
}

// End retries from memory a write that Redis cannot take.
func (c *claim) End(next *record.Record, over func(error)) {
	c.next, c.over = next, over
	c.backend.Engine.Persist(c.ending(next), c.record.DoubtRetention, c)
}

func (c *claim) endsWithResult() bool { return c.next != nil && c.next.Owner == c.record.Owner }

func (c *claim) ending(next *record.Record) engine.Call {
	if c.endsWithResult() {
		return c.backend.replace(c.id, c.running, next, orMissing, ops.UnderWay)
	}
	return c.backend.replace(c.id, c.running, next, "", ops.UnderWay)
}

// Smaller implements engine.Writer.
func (c *claim) Smaller() engine.Call {
	if !c.endsWithResult() {
		return c.ending(c.next)
	}
	c.backend.Engine.Log(report.Each, slog.LevelWarn, "an answer was not kept for replay", "id", c.id, "cause", "too many answers wait for Redis")
	c.next = c.next.WithoutResult()
	return c.ending(c.next)
}

// Done implements engine.Writer.
func (c *claim) Done(reply engine.Reply, err error) {
	// A late copy of the claim would start the record anew, so it is undone for a while. Not so after
	// a refused result: the new owner may yet put our running record back, and the record must then stay.
	if err == nil && c.resent && (reply.Wrote() || !c.endsWithResult()) {
		c.backend.Engine.Undo(c.undo())
	}
	// The first copy may have landed. A job's caller acts on the outcome, so for a job the copy counts only if the record shows it.
	refused := err == nil && !reply.Wrote() && (!reply.Resent || c.record.Job != nil)
	if owner, _ := format.OwnerOf(reply.Text); refused && owner != c.record.Owner {
		err = lease.ErrTaken
	}
	c.over(err)
}
