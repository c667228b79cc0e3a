package machine_test

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

var (
	now                               = time.Now().Truncate(time.Millisecond)
	errDeclined, errBusy, errNoAnswer = errors.New("declined"), errors.New("busy"), errors.New("no answer")
)

// world is the stored record, and what has really happened, between two moves.
type world struct {
	scenario *scenario
	stored   record.Record
	keys     []providerKey // that the provider has seen, or is about to
	standing []string      // the effects that have happened, and are not undone
	mayStand []string      // those whose step had no undo when it ran
	undone   bool          // an undo has had its effect
	mourned  string        // the dead owner whose death an attempt has counted
	broken   string        // the first promise that was

	// stuck is an undo that always gets that answer from the provider, and no decision from an operator.
	stuck struct{ undo, answer string }
}

// providerKey is what the provider knows of one.
type providerKey struct {
	step  string
	index int

	acted, declined bool
	remembered      bool // it would give its first answer again
	late            bool // a call is on its way
}

func jobWork() *record.Work {
	w := record.NewWork(record.KindFunc)
	w.ID, w.Job, w.InSteps = "job:checkout:k", "checkout", true
	return &w
}

func newWorld(s *scenario) *world {
	started, _ := record.OnStart(nil, jobWork().Starting(record.Job{Name: "checkout", Retention: time.Hour}, now), 0, now)
	return &world{scenario: s, stored: *started}
}

func (w *world) clone() *world {
	c := *w
	c.stored.Steps, c.keys = slices.Clone(w.stored.Steps), slices.Clone(w.keys)
	c.standing, c.mayStand = slices.Clone(w.standing), slices.Clone(w.mayStand)
	return &c
}

// key is the same for worlds that differ only in counts, owners and the texts of failures.
func (w *world) key() string {
	flags := func(b []byte, set ...bool) []byte {
		for _, s := range set {
			b = append(b, strconv.FormatBool(s)[0])
		}
		return b
	}
	job := w.stored.Job
	b := flags(append(make([]byte, 0, 256), w.scenario.name...), w.undone, job.Ended, job.Rejected, job.Abort != nil,
		w.stored.State == record.Running, w.stored.IsInDoubt())
	if w.scenario.waits {
		b = flags(b, job.Pause == record.Awaiting, job.TimedOut, w.stored.Owner == w.mourned)
	}
	for _, s := range w.stored.Steps {
		b = append(append(b, s.Name...), byte(s.State), byte(s.Undo), byte(s.KeyIndex))
		b = flags(b, s.State == record.StepOpen && s.Result == "", s.Resumable && s.State == record.StepBegun, s.Bypassed, s.Rejected, s.Spent, s.Began.Equal(now))
	}
	for _, k := range w.keys {
		b = flags(append(append(b, k.step...), byte(k.index)), k.acted, k.declined, k.remembered, k.late)
	}
	return string(b) + strings.Join(w.standing, " ") + "/" + strings.Join(w.mayStand, " ")
}

func (w *world) require(holds bool, promise string) {
	if !holds && w.broken == "" {
		w.broken = promise
	}
}

func (w *world) move(c *choices) {
	moves := []string{"attempt:", "operator:", "a late call lands", "a long time passes"}
	if w.scenario.waits {
		moves = append(moves, "a wake")
	}
	switch c.choose("", moves...) {
	case "a wake":
		w.wake()
	case "attempt:":
		codes := w.scenario.codes
		code := codes[0]
		if len(codes) > 1 && c.choose("code", "old", "new") == "new" {
			code = codes[1]
		}
		w.attempt(code, c)
	case "operator:":
		w.operate(c)
	case "a late call lands":
		w.landLateCalls()
	default:
		w.landLateCalls()
		for i := range w.keys {
			w.keys[i].remembered = false
		}
		for i, step := range w.stored.Steps {
			if step.State == record.StepBegun {
				w.stored.Steps[i].Began = now.Add(-window)
			}
		}
	}
	w.checkStored()
}

// wake may have to be kept for later, but only while an operator is needed.
func (w *world) wake() {
	if w.stored.Job.Ended {
		return
	}
	woken := record.OnWake(&w.stored, now)
	if woken == nil {
		w.require(w.stored.AwaitsOperator(), "a wake is put off for no reason")
		return
	}
	w.require(woken.DueIn() == 0, "a wake is lost")
	w.require(woken.NeedsPerson() == w.stored.NeedsPerson(), "a wake changes what an operator is told")
	w.store(woken)
}

// store leaves a running record as it is once its owner has gone.
func (w *world) store(r *record.Record) {
	w.stored = *r
	job := w.stored.ChangeJob()
	w.stored.Steps, w.stored.History = slices.Clone(r.Steps), nil
	job.Failures, job.Discount, job.Deaths = 0, 0, 0 // the search must not count on the alerts after so many
	if r.State == record.Running {
		w.stored.TTL = r.DoubtRetention
	}
}

// checkIndependence has each Independent undo of an aborted job never succeed. The earlier steps must be undone all the same.
func (w *world) checkIndependence() {
	code := w.scenario.codes[0]
	for at, s := range code {
		if !s.IndependentUndo || w.stored.Job.Abort == nil {
			continue
		}
		for _, answer := range []string{"turns it away", "never gets it", "declines"} {
			c := w.clone()
			c.stuck.undo, c.stuck.answer = record.UndoPrefix+s.Name, answer
			undone := func() bool {
				return !slices.ContainsFunc(code[:at], func(earlier step) bool { return slices.Contains(c.standing, earlier.effect) })
			}
			c.healUntil(undone)
			w.require(c.broken == "", c.broken)
			w.require(undone(), "an Independent undo holds up an earlier one, if the provider "+answer)
		}
	}
}

// heal ends the job with a provider and a store that behave.
func (w *world) heal() {
	w.checkIndependence()
	w.healUntil(func() bool { return w.stored.Job.Ended })
	w.require(w.stored.Job.Ended, "the job does not end, and no operator is told")
}

func (w *world) healUntil(healed func() bool) {
	w.landLateCalls()
	for round := 0; round < 12 && !healed(); round++ {
		w.attempt(w.scenario.cures[round%len(w.scenario.cures)], &choices{healthy: true})
		if w.stored.NeedsPerson() {
			w.answerTheAlert()
		}
		w.checkStored()
	}
}

// checkStored compares the record with what has really happened.
func (w *world) checkStored() {
	job := w.stored.Job
	w.require(!job.Rejected || w.stored.State == record.Running || record.HasEffect(w.stored.Steps), "a rejected job without an effect waits for an operator")
	switch {
	case !job.Ended:
	case job.Abort != nil:
		for _, effect := range w.standing {
			w.require(slices.Contains(w.mayStand, effect), "an effect escapes its undo")
		}
	default:
		w.require(!w.undone, "a job is both done and undone")
		var done []string
		for _, step := range w.stored.Steps {
			if step.State == record.StepDone && !step.ReadOnly {
				done = append(done, w.scenario.stepStoredAs(step.Name).effect)
			}
		}
		w.require(slices.Equal(slices.Sorted(slices.Values(done)), w.standing), "a job is done, with other effects than it knows of")
	}
}

func (w *world) keyOf(step record.Step) *providerKey {
	key := providerKey{step: step.Name, index: step.KeyIndex}
	at, found := slices.BinarySearchFunc(w.keys, key, func(a, b providerKey) int {
		return cmp.Or(cmp.Compare(a.step, b.step), cmp.Compare(a.index, b.index))
	})
	if !found {
		w.keys = slices.Insert(w.keys, at, key)
	}
	return &w.keys[at]
}

// peek is keyOf without a trace.
func (w *world) peek(step record.Step) providerKey {
	if at := slices.IndexFunc(w.keys, func(k providerKey) bool { return k.step == step.Name && k.index == step.KeyIndex }); at >= 0 {
		return w.keys[at]
	}
	return providerKey{}
}

// land has a call reach the provider, which declines it if it may choose and is told to.
func (w *world) land(key *providerKey, decline bool) (declined bool) {
	if key.remembered {
		return key.declined
	}
	key.remembered = w.scenario.stepStoredAs(strings.TrimPrefix(key.step, record.UndoPrefix)).heedsKey
	if key.declined = decline; !decline {
		key.acted = true
		w.act(key.step)
	}
	return decline
}

func (w *world) landLateCalls() {
	for i := range w.keys {
		if key := &w.keys[i]; key.late {
			key.late = false
			w.land(key, false)
		}
	}
}

// act has the effect of the step or the undo of that name.
func (w *world) act(name string) {
	name, isUndo := strings.CutPrefix(name, record.UndoPrefix)
	effect := w.scenario.stepStoredAs(name).effect
	at, stands := slices.BinarySearch(w.standing, effect)
	if !isUndo {
		w.require(!stands, "an effect happens twice")
		w.require(!w.undone || slices.Contains(w.mayStand, effect), "an effect follows an undo")
		w.standing = slices.Insert(w.standing, at, effect)
		return
	}
	w.require(stands, "an undo happens twice, or without its effect")
	w.require(w.stored.Job.Abort != nil, "an undo comes before the decision is stored")
	w.standing, w.undone = slices.DeleteFunc(w.standing, func(other string) bool { return other == effect }), true
	if code := w.scenario.codes[0]; len(w.scenario.codes) == 1 {
		for _, later := range code[slices.IndexFunc(code, func(s step) bool { return s.StoredName == name })+1:] {
			w.require(later.Undo != record.HasUndo || later.IndependentUndo || !slices.Contains(w.standing, later.effect), "undos do not run last first")
		}
	}
}

// operate cancels the job, or decides truthfully on one of its steps. It has a rejected step tried only once
// more, and never one that the job has gone on from.
func (w *world) operate(c *choices) {
	options := []string{"cancels"}
	for _, step := range w.stored.Steps {
		if step.State == record.StepBegun || step.Rejected && step.State == record.StepOpen && step.KeyIndex == 0 {
			options = append(options, step.Name)
		}
	}
	if name := c.choose("", options...); name == "cancels" {
		w.decide(record.OnCancel(&w.stored))
	} else {
		w.settle(w.stored.Steps[slices.IndexFunc(w.stored.Steps, func(s record.Step) bool { return s.Name == name })])
	}
}

// answerTheAlert does only what the record asks for.
func (w *world) answerTheAlert() {
	rejected := w.stored.Job.Rejected
	if rejected && w.stored.WhyNotCancel() == nil {
		w.decide(record.OnCancel(&w.stored))
		return
	}
	for _, step := range w.stored.Steps {
		if step.Name != w.stuck.undo && (w.stored.NeedsOperator(step) || rejected && step.Rejected) {
			w.settle(step)
		}
	}
}

// settle forgets no step whose call may yet land, as the manual asks.
func (w *world) settle(step record.Step) {
	switch key := w.peek(step); {
	case key.acted:
		w.decide(record.OnSettleStep(&w.stored, step.Name, "true"))
	case !key.late:
		w.decide(record.OnSettleStep(&w.stored, step.Name, ""))
	}
}

func (w *world) decide(next *record.Record, refusal error) {
	if refusal == nil {
		w.store(next)
	}
}
