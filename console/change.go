package console

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/middleware/idempotency"
)

// attemptWait is how long a decision waits for an attempt that is under way.
const attemptWait = 15 * time.Second

// change is one decision on its way.
type change struct {
	*exchange
	decision
	id          string
	unconfirmed bool // it was sent to the store, which did not answer
}

// change checks a decision, has a browser confirm it, and carries it out.
func (x *exchange) change() {
	d, ok := x.readDecision()
	switch {
	case !ok:
		return
	case !slices.Contains([]string{settle, forget, cancel, retry}, d.Action):
		x.fail(http.StatusUnprocessableEntity, `The action must be "settle", "forget", "cancel" or "retry".`)
		return
	case d.Revision == "" && d.Action != retry:
		x.fail(http.StatusUnprocessableEntity, "Give the revision of the record as you read it.")
		return
	}
	c := &change{exchange: x, decision: d, id: x.query.Get("id")}
	for until := time.Now().Add(attemptWait); ; {
		wasUnconfirmed := c.unconfirmed
		switch err := c.try(); {
		case err == nil:
			return
		case c.unconfirmed && !wasUnconfirmed: // the next reading tells what became of it
		case !isOvertaken(err) || !x.pause(until):
			c.giveUp(err)
			return
		}
	}
}

// pause waits before a record is read again. It reports false if the time is up, or the operator has left.
func (x *exchange) pause(until time.Time) bool {
	select {
	case <-time.After(25 * time.Millisecond):
		return time.Now().Before(until)
	case <-x.r.Context().Done():
		return false
	}
}

// isOvertaken reports whether another has come between a reading and a change, so that the next reading says more.
func isOvertaken(err error) bool {
	return errors.Is(err, once.ErrInProgress) || errors.Is(err, once.ErrChanged) || errors.Is(err, operator.ErrRepeated)
}

// try has answered, unless it returns an error.
func (c *change) try() error {
	found, err := c.records.View(c.r.Context(), c.id)
	if found == nil && !errors.Is(err, record.ErrNotFound) {
		return err
	}
	unexpected := c.expectation().Check(found)
	if errors.Is(unexpected, record.ErrInProgress) && !c.Confirmed && operator.IsRetried(found) {
		unexpected = nil // only the change itself has to wait for the retry
	}
	switch gone := found == nil || found.Vacant(); {
	case errors.Is(unexpected, operator.ErrRepeated):
		if err := c.records.ConfirmDecision(c.r.Context(), c.id, found); err != nil {
			c.unconfirmed = true
			return err
		}
		if c.unconfirmed {
			c.logDecision(c.decision, c.id, found.Label, true)
		}
		c.succeed(!c.unconfirmed, "repeated")
	case gone && c.unconfirmed && c.forgetsAll():
		c.succeed(false, "")
	case gone && c.forgetsAll():
		c.succeed(true, "gone")
	case gone:
		return record.ErrNotFound
	case c.Action == retry && found.InProgress():
		c.succeed(true, "running")
	case errors.Is(unexpected, record.ErrInProgress):
		return unexpected
	case unexpected != nil && c.Action != retry && !errors.Is(found.ReadErr, record.ErrSealed): // one that does not open has another revision
		c.showAgain(found, http.StatusConflict, failure{Error: "This record has changed since you opened it: a retry or another operator got there first. " + c.fate()})
	default:
		return c.checkAndCarryOut(found)
	}
	return nil
}

func (c *change) expectation() *operator.Expectation {
	of, reading := c.basis()
	return operator.Expect(c.id, of, reading, c.mark())
}

func (c *change) forgetsAll() bool { return c.Action == forget && c.Step == "" }

func (c *change) checkAndCarryOut(found *record.Record) error {
	v := viewOf(c.id, found)
	switch invalid := cmp.Or(c.validate(found, v), c.validateReason()); {
	case c.r.Form.Has("edit"):
		c.showAgain(found, http.StatusOK, failure{})
	case invalid.Field == "reason" && c.Action != retry && !c.wantsJSON():
		c.answer(http.StatusUnprocessableEntity, "confirm", recordPage{view: v, Form: c.decision, Invalid: invalid})
	case invalid.Error != "":
		c.showAgain(found, http.StatusUnprocessableEntity, invalid)
	case !c.Confirmed && c.Action != retry:
		c.answer(http.StatusOK, "confirm", recordPage{view: v, Form: c.decision})
	default:
		err := c.carryOut(v)
		c.unconfirmed = c.unconfirmed || errors.Is(err, once.ErrUnavailable)
		if err == nil || errors.Is(err, once.ErrUnavailable) {
			c.logDecision(c.decision, c.id, v.Label, err == nil)
		}
		if err != nil {
			return err
		}
		c.succeed(false, "")
	}
	return nil
}

// signed returns the context for a decision, which outlasts the operator's leaving.
func (x *exchange) signed(d decision) context.Context {
	return operator.Signed(context.WithoutCancel(x.r.Context()), cmp.Or(x.who, "An operator"), d.Reason)
}

func (c *change) carryOut(v view) error {
	if c.Action == retry {
		return c.records.TryNow(c.signed(c.decision), c.id)
	}
	ctx := c.expectation().Attach(c.signed(c.decision))
	switch {
	case c.Action == cancel && c.Step != "":
		return c.records.CancelWithoutStep(ctx, c.id, c.Step)
	case c.Action == cancel:
		return once.Cancel(ctx, c.store, c.id)
	case c.forgetsAll():
		return once.Forget(ctx, c.store, c.id)
	case c.Action == forget:
		return once.ForgetStep(ctx, c.store, c.id, c.Step)
	case c.Step != "" && v.Step(c.Step).Undoes != "":
		return once.SettleStep(ctx, c.store, c.id, c.Step, true) // as an undo itself returns
	case c.Step != "":
		return once.SettleStep(ctx, c.store, c.id, c.Step, c.Result)
	case !v.HTTP && c.TypeChanged && v.Given:
		return c.correctToUnknownType(ctx)
	case !v.HTTP:
		return once.Settle(ctx, c.store, c.id, c.Result)
	}
	status, _ := strconv.Atoi(string(c.Status)) // validate has checked it
	answer := idempotency.Answer{Status: status, Body: []byte(c.Body)}
	if c.ContentType != "" {
		answer.Header = http.Header{"Content-Type": {c.ContentType}}
	}
	return idempotency.Settle(ctx, c.store, c.id, answer)
}

// correctToUnknownType takes the operator's word that the work's type reads the new result, and not the stored one.
func (c *change) correctToUnknownType(ctx context.Context) error {
	encoded, err := json.Marshal(c.Result) // as once.Settle stores it
	if err != nil {
		return err
	}
	result := string(encoded)
	return c.records.SettleAs(ctx, c.id, result, operator.ResultType{Reads: func(other string) bool { return other == result }})
}

// logDecision has no limit. It leaves out a result or body, which a secret may be there to hide.
func (x *exchange) logDecision(d decision, id, label string, confirmed bool) {
	message, attrs := "an operator changed a record", []any{"who", x.who, "action", d.Action, "id", id, "step", d.Step, "label", label}
	if !confirmed {
		message = "an operator's decision was sent, and may not be saved"
	}
	if d.Action == settle && d.Status != "" {
		attrs = append(attrs, "status", string(d.Status))
	}
	if d.Reason != "" { // a record that is forgotten keeps no history
		attrs = append(attrs, "reason", d.Reason)
	}
	x.records.Logger.InfoContext(x.r.Context(), "ginonce: "+message, attrs...)
}

// succeed gives the notice only if the record was so before this request.
func (c *change) succeed(before bool, notice string) {
	if c.wantsJSON() {
		c.answer(http.StatusOK, "", struct {
			Done     string `json:"done"`
			Repeated bool   `json:"repeated,omitempty"`
		}{c.Action, before && notice != "running"})
		return
	}
	if !before {
		notice = c.Action
	}
	c.leaveNotice(c.id, notice, 0)
	c.redirect(address("record", "id", c.id, "back", c.back()))
}

// showAgain shows the record as it is now, with what was typed.
func (c *change) showAgain(found *record.Record, status int, invalid failure) {
	if c.wantsJSON() {
		c.answer(status, "error", invalid)
		return
	}
	p := c.pageOf(found)
	p.Form, p.Invalid = c.decision, invalid
	c.answer(status, "record", p)
}

func (c *change) fate() string {
	if c.unconfirmed {
		return "Your decision was sent, and may or may not be saved."
	}
	return "This request changed nothing."
}

func (c *change) giveUp(err error) {
	status, f := http.StatusConflict, failure{Record: c.id, Form: &c.decision}
	switch {
	case errors.Is(err, once.ErrUnavailable):
		status, f.Error, f.Resend = http.StatusServiceUnavailable, unavailable+" It is safe to send a decision again.", true
		if !c.unconfirmed {
			f.Error += " One that was sent before may be saved."
		}
	case errors.Is(err, once.ErrNotFound):
		f.Error, f.Record = "This record has gone: it was forgotten, or has expired.", ""
	case isOvertaken(err):
		f.Error, f.Resend = "A server is working on this record right now.", true
	case errors.Is(err, once.ErrSettled):
		f.Error = "This already has a result."
	default:
		status, f.Error = http.StatusUnprocessableEntity, "That cannot be done: "+err.Error()+"."
	}
	f.Error += " " + c.fate()
	c.answer(status, "error", f)
}
