package machine_test

import (
	"errors"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
)

// driver is to the search what package runner is to the library.
type driver struct {
	*world
	*choices
	machine  machine.Attempt
	previous record.Record
	running  *record.Record
	code     []step

	claimed bool
	unsure  bool   // a commit has landed unbeknown, so the back end stores no ending
	inTx    string // the step whose effect the open transaction has

	givenUp bool // at a time limit, so its lease is lost for good
	waited  bool // a call has said RetryAfter
	failed  bool // something else has gone wrong
}

func (w *world) attempt(code []step, c *choices) {
	if w.stored.Job.Ended {
		return
	}
	work, d := jobWork(), &driver{world: w, choices: c, previous: w.stored, code: code}
	d.running = work.OnClaim(&d.previous)
	w.require(d.running.Job.Deaths == 0 || d.previous.Lapsed() && d.previous.Owner != w.mourned, "a death is counted twice")
	d.machine = machine.New(work, &d.previous, d.running)
	if !work.ClaimsLate(&d.previous) {
		d.claim()
	}
	d.machine.Begin()
	next := d.apply(d.machine.RunJob())
	for next.Do != machine.Return {
		if next.Do == machine.CallUndo {
			next = d.apply(d.machine.Undone(d.call(d.undoOf(next.Name))))
		} else {
			next = d.apply(d.machine.Returned("true", d.scenario.run(code, c, d.call), nil, now))
		}
	}

	d.apply(d.machine.End(machine.Exit{Now: now, HasClaim: d.claimed, ByWorker: true}))
	final := d.machine.Final()
	if final.Entry == machine.RemoveEntry {
		d.claim()
	}
	if d.claimed && !d.unsure && d.choose("the ending", "lands", "is lost") == "lands" {
		d.store(final.Record)
		d.checkWait()
		if final.Record.State == record.Running { // it has given the record back to its dead owner
			w.mourned = final.Record.Owner
		}
	} else if final.ErrUnlessStored != nil {
		return
	}
	w.require(w.stored.Job.Ended || errors.Is(next.Err, record.ErrInProgress), "a caller hears of an end that is not stored")
}

// checkWait is for when the ending has landed.
func (d *driver) checkWait() {
	if d.stored.Job.Ended {
		return
	}
	inDoubt := slices.ContainsFunc(d.stored.Steps, func(s record.Step) bool { return s.Blocks() && !d.stored.Waives(s) })
	awaits := d.stored.Job.Pause == record.Awaiting
	d.require(!awaits || !inDoubt, "a job with a step in doubt waits quietly")
	if d.waited && !d.failed && !d.stored.NeedsPerson() {
		d.require(d.stored.DueIn() == retryAfter, "a job is not due after its RetryAfter")
		d.require(awaits || inDoubt, "a RetryAfter counts as a failure")
	}
}

func (d *driver) claim() {
	if !d.claimed {
		d.claimed = true
		d.store(d.running)
	}
}

func (d *driver) apply(next machine.Next) machine.Next {
	for next.Do == machine.Store {
		next = d.machine.Written(d.write(next.Write))
	}
	return next
}

func (d *driver) write(w machine.Write) error {
	if w.Kind == machine.RollBackStep {
		return nil
	}
	d.claim()
	fate := d.choose("the write of "+w.Step.Name, "lands", "fails", "lands unbeknown")
	d.failed = d.failed || fate != "lands"
	switch {
	case fate == "fails":
		return outage.ErrUnavailable
	case w.Kind == machine.Replace:
		d.store(w.Record)
	default:
		at := slices.IndexFunc(d.stored.Steps, func(s record.Step) bool { return s.Name == w.Step.Name })
		if at < 0 {
			at, d.stored.Steps = len(d.stored.Steps), append(d.stored.Steps, record.Step{})
		}
		d.stored.Steps[at] = w.Step
	}
	if w.Kind == machine.CommitStep {
		d.act(d.inTx)
		d.unsure = fate != "lands"
	}
	if fate != "lands" {
		return outage.ErrUnavailable
	}
	return nil
}

func (d *driver) undoOf(name string) step {
	undo := d.code[slices.IndexFunc(d.code, func(s step) bool { return s.StoredName == name })].with(named(record.UndoPrefix+name, record.UndoPrefix+name))
	undo.Undo, undo.IndependentUndo, undo.Added = record.Stands, false, false
	if undo.Reruns {
		undo.Recovers = false
	}
	return undo
}

// call is once.Step.
func (d *driver) call(s step) error {
	leave := func(verdict record.Verdict, err error) error {
		ending := record.Ending{Verdict: verdict, Result: "true", Err: err}
		if err != nil {
			ending.Failure = err.Error()
		}
		if d.scenario.waits && errors.Is(err, errBusy) {
			ending.RetryAfter, d.waited = new(retryAfter), true
		} else if err != nil {
			d.failed = true
		}
		return d.apply(d.machine.Leave(machine.Outcome{Ending: ending})).Err
	}
	next := d.apply(d.machine.Enter(s.StepSpec, now))
	switch next.Do {
	case machine.Return, machine.Skip:
		return next.Err
	case machine.Replay:
		return leave(record.NoVerdict, nil)
	}
	d.claim()
	if at, has := slices.BinarySearch(d.mayStand, s.effect); !has && s.Undo != record.HasUndo && !strings.HasPrefix(s.Name, record.UndoPrefix) {
		d.mayStand = slices.Insert(d.mayStand, at, s.effect)
	}
	if next.Do == machine.LookUp {
		if verdict, err := d.lookUp(s, next.Step); verdict != record.VerdictNotStarted {
			return leave(verdict, err)
		}
	}
	for next.Do = machine.Start; next.Do == machine.Start; {
		next = d.apply(d.machine.Start(now))
	}
	switch {
	case next.Err != nil:
		return leave(record.NoVerdict, next.Err)
	case d.givenUp, d.choose("the lease", "holds", "lapses") == "lapses":
		return leave(record.NoVerdict, lease.ErrLapsed)
	}
	d.machine.Started()
	d.checkCall(s)
	if d.scenario.waits && d.choose("the step", "returns in time", "hangs") == "hangs" {
		d.apply(d.machine.GiveUp(errNoAnswer))
		if d.givenUp, d.failed = true, true; s.InTx { // that has rolled back
			return leave(record.VerdictInDoubt, errNoAnswer)
		}
	}
	return leave(d.perform(s, next.Step))
}

// checkCall goes by the record as the attempt found it.
func (d *driver) checkCall(s step) {
	var before record.Step
	if at := slices.IndexFunc(d.previous.Steps, func(stored record.Step) bool { return stored.Name == s.StoredName }); at >= 0 {
		before = d.previous.Steps[at]
	}
	forgotten := before.State == record.StepOpen && before.Result == ""
	d.require(!before.Spent || forgotten, "a rejected step runs again")
	if d.previous.Job.Abort != nil && !s.ReadOnly && !strings.HasPrefix(s.Name, record.UndoPrefix) {
		d.require(before.State == record.StepBegun && s.Undo != record.MayStand, "a step runs after the decision")
	}
}

// lookUp may miss an effect while the provider remembers its key, and with a window at any time. Finding nothing is VerdictNotStarted.
func (d *driver) lookUp(s step, stored record.Step) (record.Verdict, error) {
	key, options := d.peek(stored), []string{"is right", "fails"}
	if (key.acted || key.declined) && (key.remembered || s.Reruns) {
		options = append(options, "lags")
	}
	switch answer := d.choose("the look-up of "+s.Name, options...); {
	case answer == "fails":
		return record.NoVerdict, errNoAnswer
	case answer == "lags":
	case key.acted:
		return record.VerdictDone, nil
	case key.declined:
		return record.VerdictRejected, errDeclined
	}
	return record.VerdictNotStarted, nil
}

func (d *driver) perform(s step, stored record.Step) (record.Verdict, error) {
	options := []string{"acts", "declines", "turns it away", "never gets it", "acts in silence", "declines in silence", "gets it late"}
	if s.InTx || s.ReadOnly {
		options = options[:4]
	}
	if d.givenUp { // few answers keep the search small
		options = []string{"acts", "never gets it"}
	}
	answer := d.choose("on "+s.Name+" the provider", options...)
	if s.Name == d.stuck.undo {
		answer = d.stuck.answer
	}
	declined := strings.HasPrefix(answer, "declines")
	switch {
	case answer == "turns it away":
		return record.VerdictNotStarted, errBusy
	case answer == "never gets it":
		return record.VerdictInDoubt, errNoAnswer
	case answer == "gets it late":
		key := d.keyOf(stored)
		key.late, key.declined = true, key.declined && key.remembered // the look-up goes by the latest use of a key
		return record.VerdictInDoubt, errNoAnswer
	case s.InTx, s.ReadOnly:
		d.inTx = stored.Name
	default:
		declined = d.land(d.keyOf(stored), declined)
	}
	switch {
	case strings.HasSuffix(answer, "in silence"):
		return record.VerdictInDoubt, errNoAnswer
	case declined:
		return record.VerdictRejected, errDeclined
	}
	return record.VerdictDone, nil
}
