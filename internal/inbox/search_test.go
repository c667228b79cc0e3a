package inbox_test

import (
	"cmp"
	"flag"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ginonce/ginonce/internal/inbox"
	"github.com/ginonce/ginonce/internal/record"
)

// The exhaustive search of the inbox visits every state that one job's record and messages can come to. Two deliverers,
// a worker and a few callers take turns at each call to the store, as a Deliverer and the runner make them. A deliverer or an
// attempt may die at any point, and a transaction commits at any time after its call, or never.
//
// No start may run twice, or after a later one. From each state, a worker alone must then serve every call that has returned.

// arrival is a kind of call.
type arrival string

const (
	start     arrival = "a start"
	startInTx arrival = "a start in a transaction"
	wake      arrival = "a wake"
	wakeInTx  arrival = "a wake in a transaction"
)

type inboxScenario struct {
	name       string
	recurrence *record.Recurrence
	waiting    bool // the job is there at first, and waits for a wake
	calls      []arrival
}

var maxCalls = flag.Int("calls", 2, "how many calls the search of the inbox makes, up to 3")

var inboxScenarios = []inboxScenario{
	{"wakes", nil, true, []arrival{wakeInTx, wake, wake}},
	{"a job that runs once", nil, false, []arrival{startInTx, startInTx, wake}},
	{"Latest", &record.Recurrence{}, false, []arrival{start, start, startInTx}},
	{"Latest in transactions", &record.Recurrence{}, false, []arrival{startInTx, startInTx, start}},
	{"Latest with a wake", &record.Recurrence{}, false, []arrival{start, startInTx, wake}},
	{"Unique", &record.Recurrence{Unique: true}, false, []arrival{start, startInTx, startInTx}},
}

var frozen = time.Now()

// calls is a set of a scenario's calls, by their number.
type calls uint8

func (c calls) has(number int) bool { return c&(1<<number) != 0 }

// inboxState is the store, and where everybody is. A copy shares only what never changes.
type inboxState struct {
	scenario       *inboxScenario
	stored         *record.Record
	inbox          []record.Message // oldest first
	writes, merges int

	deliverers [2]process
	callers    [3]process

	order            string   // of the calls, by the time of their message
	after            [3]calls // those that had returned when each began
	returned, served calls
	attempted, ended calls // by the input
	broken           string
}

// process is between two calls to the store.
type process struct {
	next     string // empty while it is idle
	found    *record.Record
	delivery *inbox.Delivery
}

func TestExhaustiveSearchOfTheInbox(t *testing.T) {
	type node struct {
		inboxState
		parent *node
		move   string
	}
	for _, scenario := range inboxScenarios {
		scenario.calls = scenario.calls[:min(len(scenario.calls), *maxCalls)]
		first := inboxState{scenario: &scenario}
		if scenario.waiting {
			first.put(record.AsPaused(*first.starting(0), record.Awaiting, time.Hour, frozen))
		}
		seen, healed := map[[3]string]bool{}, map[string]bool{}
		for queue := []*node{{inboxState: first}}; len(queue) > 0; queue = queue[1:] {
			from := queue[0]
			from.eachMove(func(move string, to inboxState) {
				key := [3]string{to.key(), to.keyOf(to.deliverers[0]), to.keyOf(to.deliverers[1])}
				if seen[key] && to.broken == "" {
					return
				}
				seen[key], queue = true, append(queue, &node{to, from, move})
				if !healed[key[0]] {
					healed[key[0]] = true
					to.heal()
				}
				if to.broken != "" {
					for n := from; n.parent != nil; n = n.parent {
						move = n.move + "\n\t" + move
					}
					t.Fatalf("BROKEN: %s, in %s\n\t%s", to.broken, scenario.name, move)
				}
			})
		}
		t.Logf("%s: %d states", scenario.name, len(seen))
	}
}

func (s inboxState) eachMove(visit func(move string, to inboxState)) {
	try := func(who, does string, move func(*inboxState)) {
		to := s
		move(&to)
		visit(who+": "+cmp.Or(does, "begin"), to)
	}
	for i, who := range []string{"the courier", "a deliverer on demand"} {
		try(who, s.deliverers[i].next, func(s *inboxState) { s.deliver(&s.deliverers[i], inbox.Occasion(i)) })
		if s.deliverers[i].next != "" {
			try(who, "die", func(s *inboxState) { s.deliverers[i] = process{} })
		}
	}
	for i, kind := range s.scenario.calls {
		if twin := i > 0 && kind == s.scenario.calls[i-1]; s.callers[i].next != "nothing" && (!twin || s.callers[i-1].next != "") {
			try(string(kind), s.callers[i].next, func(s *inboxState) { s.call(i) })
		}
	}
	outcomes := []string{"claim"}
	if s.isRunning() {
		outcomes = []string{"finish", "wait", "wait after an effect", "die"}
	}
	for _, outcome := range outcomes {
		try("the worker", outcome, func(s *inboxState) { s.work(outcome) })
	}
	if s.isOpen() && !s.isRunning() && s.stored.DueIn() > 0 {
		try("the clock", "end the wait", (*inboxState).endWait)
	}
}

func (s *inboxState) require(holds bool, promise string) {
	if !holds && s.broken == "" {
		s.broken = promise
	}
}

func (s *inboxState) isOpen() bool { return s.stored != nil && s.stored.HasOpenJob() }

func (s *inboxState) isRunning() bool { return s.stored != nil && s.stored.InProgress() }

func (s *inboxState) isWake(number int) bool {
	return s.scenario.calls[number] == wake || s.scenario.calls[number] == wakeInTx
}

func inputOf(r *record.Record) int {
	number, _ := strconv.Atoi(r.Job.Input) // starting has made it
	return number
}

func (s *inboxState) starting(number int) *record.Record {
	work := record.NewWork(record.KindFunc)
	return work.Starting(record.Job{Input: strconv.Itoa(number), Recurrence: s.scenario.recurrence}, frozen)
}

// put drops what only counts, so that there is an end to the states.
func (s *inboxState) put(r *record.Record) {
	s.writes++
	s.stored = r.WithVersion(strconv.Itoa(s.writes))
	job := s.stored.ChangeJob()
	s.stored.History, job.Failures, job.Discount, job.Deaths = nil, 0, 0, 0
	s.require(job.Ended || !s.ended.has(inputOf(r)) && (s.scenario.recurrence != nil || s.ended == 0), "a start runs twice")
}

func (s *inboxState) isUnchanged(found *record.Record) bool {
	return found == s.stored || found != nil && found.Version == s.stored.Version
}

func (s *inboxState) swap(found, next *record.Record) bool {
	swaps := s.isUnchanged(found) && (found == nil || !s.stored.InProgress())
	if swaps {
		s.put(next)
	}
	return swaps
}

// messageOf returns a call's message. Only one of a transaction has a place of its own.
func (s *inboxState) messageOf(number int, key string) record.Message {
	name := strconv.Itoa(number)
	age := time.Duration(len(s.scenario.calls) - strings.Index(s.order, name))
	m := record.Message{Key: cmp.Or(key, name), Version: name, Age: age, FirstAge: age}
	if !s.isWake(number) {
		m.Start = s.starting(number)
	}
	return m
}

func (s *inboxState) post(m record.Message) {
	s.inbox = slices.DeleteFunc(slices.Clone(s.inbox), func(old record.Message) bool {
		if old.Key == m.Key {
			m.FirstAge = max(m.FirstAge, old.FirstAge)
		}
		return old.Key == m.Key
	})
	s.inbox = append(s.inbox, m)
	slices.SortFunc(s.inbox, func(a, b record.Message) int { return cmp.Compare(b.Age, a.Age) })
}

// deliver makes a deliverer's next call.
func (s *inboxState) deliver(p *process, occasion inbox.Occasion) {
	switch p.next {
	case "":
		*p = process{next: "read the messages", found: s.stored}
	case "read the messages":
		p.next, p.delivery = "swap", inbox.Plan(p.found, s.inbox, occasion, frozen)
		if p.delivery.Record == p.found && p.delivery.Delivered == nil {
			*p = process{}
		}
	case "swap":
		if next := p.delivery.Record; next == p.found && s.isUnchanged(p.found) || next != p.found && s.swap(p.found, next) {
			p.next = "discard"
			if p.delivery.Merged != nil {
				p.next = "post"
			}
		} else {
			*p = process{}
		}
	case "post":
		s.merges++
		s.post(record.Message{Key: "wake", Version: "merged " + strconv.Itoa(s.merges)})
		p.next = "discard"
	case "discard":
		s.inbox = slices.DeleteFunc(slices.Clone(s.inbox), func(m record.Message) bool { return contains(p.delivery.Delivered, m) })
		*p = process{}
	}
}

// call makes a caller's next call.
func (s *inboxState) call(number int) {
	p, kind := &s.callers[number], s.scenario.calls[number]
	if p.next == "" && kind != wake {
		s.order, s.after[number] = s.order+strconv.Itoa(number), s.returned
	}
	switch {
	case p.next == "commit":
		s.post(s.messageOf(number, ""))
		s.served &^= 1 << number // only now can an attempt see it
	case kind == startInTx, kind == wakeInTx:
		p.next = "commit"
		return
	case kind == wake && !s.wake(p, number), kind == start && !s.start(p, number):
		return
	}
	*p, s.returned = process{next: "nothing"}, s.returned|1<<number
}

func (s *inboxState) wake(p *process, number int) (returns bool) {
	switch p.next {
	case "":
		*p = process{next: "swap", found: s.stored}
		return !s.isOpen()
	case "swap":
		p.next = "post"
		next := record.OnWake(p.found, frozen)
		return next != nil && s.swap(p.found, next)
	}
	s.order += strconv.Itoa(number)
	s.post(s.messageOf(number, "wake"))
	return true
}

// start leaves out that a Unique one delivers earlier starts first, which the deliverers do.
func (s *inboxState) start(p *process, number int) (returns bool) {
	switch {
	case !s.scenario.recurrence.Unique:
		s.post(s.messageOf(number, "start"))
		return true
	case p.next == "swap":
		p.next = "read"
		next, _ := record.OnStart(p.found, s.starting(number), 0, frozen) // such a job takes any input
		return s.swap(p.found, next)
	}
	*p = process{next: "swap", found: s.stored}
	return s.stored.IsDuplicate(s.starting(number))
}

// work ends the attempt with the outcome, or else begins one. A claim fails unless its record is unchanged, so the read before it takes no turn.
func (s *inboxState) work(outcome string) {
	switch {
	case s.isRunning():
		s.endAttempt(outcome)
	case s.isOpen() && s.stored.DueIn() == 0:
		work := record.NewWork(record.KindFunc)
		s.put(work.OnClaim(s.stored))
		s.beginAttempt(inputOf(s.stored))
	}
}

func (s *inboxState) beginAttempt(input int) {
	s.attempted |= 1 << input
	for number := range s.scenario.calls {
		s.require(!s.attempted.has(number) || !s.after[number].has(input) || !s.scenario.recurrence.Coalesces(), "older input runs after newer")
		if s.callers[number].next != "" && (s.isWake(number) || !s.after[number].has(input) || !s.scenario.recurrence.Coalesces()) {
			s.served |= 1 << number
		}
	}
}

func (s *inboxState) endAttempt(outcome string) {
	r := *s.stored
	switch outcome {
	case "finish":
		s.ended |= 1 << inputOf(&r)
		s.put(record.AsEnded(r, frozen))
		for number := range s.scenario.calls { // a wake comes too late, and a start that does not replace is a duplicate
			if s.callers[number].next != "" && (s.isWake(number) || !s.scenario.recurrence.Coalesces()) {
				s.served |= 1 << number
			}
		}
	case "die":
		r.TTL = r.DoubtRetention
		s.stored = &r // a lapse leaves the version
	case "wait after an effect":
		r.Steps = []record.Step{{Name: "write", State: record.StepDone, Result: "true"}}
		fallthrough
	default:
		s.put(record.AsPaused(r, record.Awaiting, time.Hour, frozen))
	}
}

func (s *inboxState) endWait() {
	r := *s.stored
	r.TTL -= r.DueIn()
	s.stored = &r
}

// heal has everybody die but a worker and its courier. Wakes must be served before any wait ends, and starts after that.
func (s *inboxState) heal() {
	if s.isRunning() {
		s.work("wait")
	}
	s.runOut("wait")
	for number := range s.scenario.calls {
		s.require(!s.isWake(number) || !s.returned.has(number) || s.served.has(number) || !s.isOpen(), "a wake is lost")
	}
	if s.isOpen() {
		s.endWait()
	}
	s.runOut("finish")
	for number := range s.scenario.calls {
		repeats := s.scenario.recurrence == nil && s.ended != 0
		s.require(s.isWake(number) || !s.returned.has(number) || s.served.has(number) || repeats, "a start is lost")
	}
	s.require(len(s.inbox) == 0, "a message stays for good")
}

// runOut ends once a delivery and a look at the record have changed nothing.
func (s *inboxState) runOut(outcome string) {
	for round, before := 0, -1; before != s.writes && s.broken == ""; round++ {
		s.require(round < 10, "the worker never comes to rest")
		before = s.writes
		var courier process
		for s.deliver(&courier, inbox.OnArrival); courier.next != ""; {
			s.deliver(&courier, inbox.OnArrival)
		}
		for s.work(outcome); s.isRunning(); {
			s.work(outcome)
		}
	}
}

// key is the same for states that differ only in counts, owners and versions. It leaves the deliverers out.
func (s *inboxState) key() string {
	b := append(append(make([]byte, 0, 64), s.order...), byte(s.returned), byte(s.served), byte(s.ended))
	if s.scenario.recurrence.Coalesces() {
		b = append(b, byte(s.after[0]), byte(s.after[1]), byte(s.after[2]), byte(s.attempted))
	}
	b = s.appendMessages(appendRecord(b, s.stored), s.inbox)
	for _, p := range s.callers {
		b = append(append(b, '|'), p.next...)
		b = strconv.AppendBool(b, p.next == "swap" && s.isUnchanged(p.found))
	}
	return string(b)
}

// keyOf takes a deliverer for idle once it can change nothing.
func (s *inboxState) keyOf(p process) string {
	switch {
	case p.next == "discard":
		return string(s.appendMessages(nil, p.delivery.Delivered))
	case p.next == "post":
		return string(s.appendMessages([]byte(p.next), p.delivery.Delivered))
	case p.next == "" || !s.isUnchanged(p.found):
		return ""
	case p.delivery == nil:
		return p.next
	}
	return string(s.appendMessages(appendRecord(strconv.AppendBool(nil, p.delivery.Merged != nil), p.delivery.Record), p.delivery.Delivered))
}

func appendRecord(b []byte, r *record.Record) []byte {
	if r == nil {
		return append(b, '-')
	}
	b = append(append(b, byte(r.State), byte(len(r.Steps))), r.Job.Input...)
	return append(strconv.AppendBool(strconv.AppendBool(b, r.InProgress()), r.DueIn() > 0), strings.Join(r.Taken, "")...)
}

// appendMessages leaves out those that have gone.
func (s *inboxState) appendMessages(b []byte, messages []record.Message) []byte {
	for _, m := range s.inbox {
		if contains(messages, m) {
			b = append(b, ' ', m.Version[0], byte(m.FirstAge))
		}
	}
	return b
}

func contains(messages []record.Message, m record.Message) bool {
	return slices.ContainsFunc(messages, func(other record.Message) bool { return other.Version == m.Version })
}
