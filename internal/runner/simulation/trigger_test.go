package simulation_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
)

const never = math.MaxInt

// catalogue is one schedule of a job that runs again, and the counter outside the store. A trigger's input is its number.
type catalogue struct {
	*fleet
	kind string
	record.Recurrence
	hasSteps bool

	triggers []*trigger
	running  []*indexing
	// A Cancel may have dropped the triggers that were called before mayCancel, and has dropped those that had returned before cancelled.
	mayCancel, cancelled int

	open *trigger // whose run the store has, and has not ended
	// These are of the latest run that has ended and was not cancelled.
	ended       int
	cooledUntil time.Time
	cooling     bool // no Cancel has ended its cooldown
}

// trigger is one call of Start. One in a transaction returns with its commit. One that has failed may land at any time.
type trigger struct {
	calledAt                  time.Time
	called, visible, returned int // visible is when it has changed the counter
	rolledBack                bool
	attempted                 int  // the latest call of the job's function with its input
	ended                     bool // its run has
}

// precedes reports whether no order of the calls has other first.
func (t *trigger) precedes(other *trigger) bool { return t.returned < other.called }

// indexing is one call of the job's function.
type indexing struct {
	*server
	ctx          context.Context
	began        time.Time
	pausesBefore int
	inStep       bool
}

func playTriggers(f *fleet) {
	c := &catalogue{fleet: f, kind: []string{"Unique", "Latest", "Debounce"}[f.random.IntN(3)], hasSteps: f.chance(2)}
	option := once.Latest()
	switch c.kind {
	case "Unique":
		c.Unique, c.Cooldown = true, []time.Duration{0, 5 * time.Second}[f.random.IntN(2)]
		option = once.Unique(c.Cooldown)
	case "Debounce":
		c.Quiet, c.Longest = 2*time.Second, 6*time.Second
		option = once.Debounce(c.Quiet, c.Longest)
	}
	f.reliable, f.observe = f.chance(4), c.observe
	f.define = func(s *server) *once.Job[string, string] {
		index := func(ctx context.Context, input string) (string, error) { return input, c.index(ctx, s, input) }
		if c.hasSteps {
			return once.Define(key, index, option, noTimeLimit)
		}
		return once.Define(key, index, option, withTimeLimit)
	}
	f.trace = append(f.trace, fmt.Sprintf("%s %+v, steps %v, reliable %v, together %v", c.kind, c.Recurrence, c.hasSteps, f.reliable, f.writesTogether))
	f.bootAll(f.anyCode)
	began := time.Now()
	for range 30 + f.random.IntN(200) {
		f.move(c.call)
	}
	f.stopFaults()
	faultsLasted := time.Since(began)
	f.checkWakes()
	c.finish(faultsLasted)
	f.shutDown()
}

func (c *catalogue) call(s *server, n int) bool {
	switch {
	case c.triggers == nil, n < 11:
		c.trigger(s)
	case n == 11 && c.chance(2), n < 20 && c.isUndoable() && c.chance(2):
		c.cancel(s)
	case n == 12, n < 20 && c.isBeingUndone():
		s.wake()
	case n == 13:
		s.operate()
	default:
		return false
	}
	return true
}

// isUndoable and isBeingUndone steer callers to the moments that are rare otherwise.
func (c *catalogue) isUndoable() bool {
	found := c.stored()
	return found.Unfinished() && found.Job.Abort == nil && record.HasEffect(found.Steps)
}

func (c *catalogue) isBeingUndone() bool {
	found := c.stored()
	return found.HasOpenJob() && found.Job.Abort != nil
}

func (c *catalogue) trigger(s *server) {
	t := &trigger{calledAt: time.Now(), called: c.tick(), returned: never}
	input, inTx := strconv.Itoa(len(c.triggers)), c.chance(3)
	if c.triggers = append(c.triggers, t); c.stored().InProgress() {
		c.reached["triggers during an attempt"]++
	}
	s.note(fmt.Sprint("triggers ", input, " in a transaction: ", inTx))
	start := func(ctx context.Context) error { return s.job.Start(ctx, s.store, key, input) }
	s.spawn(func() {
		var err error
		if t.visible = t.called; inTx {
			t.rolledBack = true // until it commits
			err = s.transact(start)
			t.visible, t.rolledBack = c.tick(), err != nil
		} else {
			err = start(context.Background())
		}
		if s.note(fmt.Sprint("trigger ", input, " returns ", err)); err == nil {
			t.returned = c.tick()
		}
		c.require(err == nil || record.IsStoreFailure(err), "a trigger is refused")
	})
}

func (c *catalogue) cancel(s *server) {
	s.note("cancels")
	called := c.tick()
	s.spawn(func() {
		err := s.heard(once.Cancel(context.Background(), s.store, c.id), c.cancel)
		switch s.note(fmt.Sprint("Cancel returns ", err)); {
		case err == nil:
			c.mayCancel, c.cancelled = max(c.mayCancel, c.tick()), max(c.cancelled, called)
			c.reached["cancels"]++
		case record.IsStoreFailure(err) && c.anyParked(func(p *parked) bool { return p.inTransit }):
			c.mayCancel = never
		case record.IsStoreFailure(err):
			c.mayCancel = max(c.mayCancel, c.tick())
		}
	})
}

func (c *catalogue) triggerOf(input string) *trigger {
	number, _ := strconv.Atoi(strings.Trim(input, `"`)) // only trigger makes inputs
	return c.triggers[number]
}

// index is the job. While faults last it may hang, wait, fail, panic or abort.
func (c *catalogue) index(ctx context.Context, s *server, input string) error {
	run := &indexing{server: s, ctx: ctx, began: time.Now(), pausesBefore: s.pauses}
	s.note("runs " + input)
	c.checkOverlap()
	c.checkInput(c.triggerOf(input))
	c.running = append(c.running, run)
	defer func() { c.running = slices.DeleteFunc(c.running, func(other *indexing) bool { return other == run }) }()
	if !c.hasSteps {
		return run.work(ctx)
	}

	s.stop("before the steps")
	read := func(ctx context.Context) (bool, error) { return true, run.work(ctx) }
	write := func(ctx context.Context) (string, error) { return "written", s.act(ctx, "write", func() {}) }
	undo := func(ctx context.Context, _ string) error { return s.act(ctx, record.UndoPrefix+"write", func() {}) }
	run.inStep = true
	_, err := once.Step(ctx, "read", read, once.ReadOnly(), withTimeLimit)
	if err == nil {
		_, err = once.Step(ctx, "write", write, once.Undo(undo, withTimeLimit), withTimeLimit)
	}
	run.inStep = false
	if err == nil {
		err = run.mayFail()
	}
	if s.stop("after the steps"); errors.Is(err, errRefused) {
		return once.Abort(err)
	}
	return err
}

func (r *indexing) work(ctx context.Context) error {
	r.mayHang(ctx)
	r.stop("at work")
	return r.mayFail()
}

func (r *indexing) mayFail() error {
	switch {
	case r.chance(6):
		return errHungUp
	case r.chance(10):
		return r.await()
	case r.chance(12):
		return once.Reject(errRefused)
	case r.chance(40):
		panic(errBug)
	}
	return nil
}

// checkOverlap is for when the job's function is called.
func (c *catalogue) checkOverlap() {
	for _, other := range c.running {
		if other.dead.Load() {
			continue
		}
		c.require(other.pauses > other.pausesBefore || time.Since(other.began) > givenUpAfter, "runs of a key overlap")
		c.require(other.ctx.Err() != nil || other.inStep, "a job's context outlasts its lease")
		c.reached["overlaps after a pause or a hang"]++
	}
}

// checkInput is for when the job's function is called.
func (c *catalogue) checkInput(t *trigger) {
	c.require(!t.rolledBack, "a trigger runs, though its transaction has not committed")
	c.require(t.returned > c.cancelled || c.hasSteps, "input runs after Cancel") // with steps it is called for its undos
	c.require(time.Since(t.calledAt) >= c.Quiet || time.Since(c.triggers[0].calledAt) >= c.Longest, "a run begins before its debounce is over")
	for _, other := range c.triggers {
		c.require(other.attempted == 0 || !t.precedes(other), "older input runs after newer")
	}
	t.attempted = c.tick()
	c.attempted = t.attempted
}

func (c *catalogue) observe() {
	switch found := c.stored(); {
	case found.HasOpenJob():
		c.require(!c.cooling || !time.Now().Before(c.cooledUntil), "a run begins during the cooldown")
		c.open = c.triggerOf(found.Job.Input)
		c.require(!c.open.ended, "one trigger has two runs")
	case found.Job == nil:
	case found.Job.Abort != nil && found.Job.Abort.Cancelled:
		c.endRun()
		c.cooling = false
	case c.open != nil:
		c.endRun()
		c.ended, c.cooledUntil, c.cooling = c.tick(), found.Job.EndedAt.Add(c.Cooldown), true
		if c.reached["runs of "+c.kind]++; found.Job.Abort != nil {
			c.reached["aborted runs"]++
		}
	}
}

func (c *catalogue) endRun() {
	if c.open != nil {
		c.open.ended, c.open = true, nil
	}
}

// isServed reports whether the trigger has had what it was promised.
func (c *catalogue) isServed(t *trigger) bool {
	switch {
	case t.returned == never, t.called < c.mayCancel:
		return true
	case c.Unique: // it has had its run, or met another's
		return c.ended > t.called || t.calledAt.Before(c.cooledUntil)
	}
	return slices.ContainsFunc(c.triggers, func(ran *trigger) bool { return ran.attempted > t.visible && !ran.precedes(t) })
}

// finish leaves the key to the workers and an operator. No trigger comes any more.
func (c *catalogue) finish(faultsLasted time.Duration) {
	allServed := func() bool {
		return !slices.ContainsFunc(c.triggers, func(t *trigger) bool { return !c.isServed(t) })
	}
	// A message that was put off for the run before it stays so, if the attempt that ends that run fails to deliver.
	patience := c.promptly() + c.Quiet
	if !c.reliable {
		patience += record.LastBackOff
	}
	for range 10 {
		if !c.within(patience, func() bool { return allServed() || c.stored().HasOpenJob() }) {
			c.require(false, "a trigger is lost")
			return
		}
		found := c.stored()
		if !found.HasOpenJob() {
			return
		}
		c.servers[0].operate()
		c.runOut()
		c.pass(max(c.stored().DueIn(), c.leftAside()))
		// A wait counts from when the store gets it, so a job is as late as the call that put it off was held up.
		hasMoved := func() bool { return c.stored().Version != found.Version }
		if c.within(c.promptly()+record.OrphanGrace, hasMoved) || !c.reliable && c.within(faultsLasted, hasMoved) {
			continue
		}
		c.require(allServed(), "a run is never due") // a caller who has heard of an outage repeats its call
		return
	}
	c.require(false, "the runs do not end")
}
