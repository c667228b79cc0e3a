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
}

func (w *world) attempt(code []step, c *choices) {
	if w.stored.Job.Ended {
		return
	}
	work, d := jobWork(), &driver{world: w, choices: c, previous: w.stored, code: code}
	d.running = work.OnClaim(&d.previous)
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
	} else if final.ErrUnlessStored != nil {
		return
	}
	w.require(w.stored.Job.Ended || errors.Is(next.Err, record.ErrInProgress), "a caller hears of an end that is not stored")
}

func (d *driver) claim() {
	if !d.claimed {
		d.claimed = true
		d.store(d.running)
	}
}

// store leaves a running record as it is once its owner has gone.
func (d *driver) store(r *record.Record) {
	d.stored = *r
	job := d.stored.ChangeJob()
	d.stored.Steps, d.stored.History = slices.Clone(r.Steps), nil
	job.Failures, job.Discount, job.Deaths = 0, 0, 0 // the search must not count on the alerts after so many
	if r.State == record.Running {
		d.stored.TTL = r.DoubtRetention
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
	undo.Undo, undo.Added = record.Stands, false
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
	case d.choose("the lease", "holds", "lapses") == "lapses":
		return leave(record.NoVerdict, lease.ErrLapsed)
	}
	d.machine.Started()
	d.checkCall(s)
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
	answer := d.choose("on "+s.Name+" the provider", options...)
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
