package runner_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
)

// Time moves in ticks of three leases. Each retention ends in the middle of a tick.
const (
	tick                    = 30 * time.Second
	answerTicks, doubtTicks = 4, 9
	forever                 = 1 << 30
)

// model is what the manual says of one record, written without the code under test.
type model struct {
	state, fingerprint, payload string
	owner                       *caller
	ticksLeft                   int
}

func (m model) String() string {
	if m.state == "" {
		return "none"
	}
	return fmt.Sprintf("%s(%s,%s)", m.state, m.fingerprint, m.payload)
}

func (m model) doubtful() bool { return m.state == "doubt" || m.state == "lapsed" }

// history plays random events on the state machine and on the model.
type history struct {
	*testing.T
	random  *rand.Rand
	backend *recordtest.Memory
	model   model
	working []*caller
	log     []string
	runs    int
	doubts  map[*caller]model // that callers have taken over
	ousted  map[*caller]bool  // it has ended, or a renewal has found another owner
}

func TestRandomHistories(t *testing.T) {
	runs := 0
	for seed := range uint64(300) {
		inMemory(t, fmt.Sprint("seed ", seed), func(t *testing.T, m *recordtest.Memory) {
			h := &history{T: t, random: rand.New(rand.NewPCG(seed, 0)), backend: m, doubts: map[*caller]model{}, ousted: map[*caller]bool{}}
			defer func() {
				for _, c := range h.working {
					c.end(record.VerdictInDoubt, "")
				}
			}()
			events := []func() string{h.call, h.call, h.call, h.end, h.pause, h.tick, h.tick, h.settle, h.forget}
			for range 80 {
				h.log = append(h.log, events[h.random.IntN(len(events))]())
				require.Equal(t, h.model.String(), describe(stored(t, m)), "%q", h.log)
			}
			runs += h.runs
		})
	}
	assert.Greater(t, runs, 1500, "the histories are not all refusals")
}

func (h *history) call() string {
	fingerprint, way := []string{"a", "a", "a", "b"}[h.random.IntN(4)], h.random.IntN(5)
	c := call(h.T, h.backend, func(c *caller) {
		c.work.Fingerprint, c.work.FixedProviderKey = fingerprint, true
		c.work.Retention, c.work.DoubtRetention = answerTicks*tick-tick/2, doubtTicks*tick-tick*5/6
	}, []func(*caller){func(*caller) {}, reruns, recovers(false, nil), recovers(true, nil), recovers(false, assert.AnError)}[way])

	m, want := &h.model, ""
	switch {
	case m.state == "", m.state == "rejected" && m.fingerprint != fingerprint:
	case m.fingerprint != fingerprint:
		want = "mismatch"
	case m.state == "running":
		want = "in progress"
	case !m.doubtful() || way == 0:
		want = "finds " + m.String()
	case way == 3:
		want, *m = "recovered", model{"done", fingerprint, "found", c, answerTicks}
	case way == 4:
		want = "unknown"
	}
	require.Equal(h, want, c.outcome, "%q", h.log)
	if want == "" {
		require.True(h, c.atWork())
		if m.doubtful() {
			h.doubts[c] = *m
		}
		*m, h.working, h.runs = model{"running", fingerprint, "", c, doubtTicks}, append(h.working, c), h.runs+1
	}
	return fmt.Sprint("call ", fingerprint, way)
}

func (h *history) end() string {
	if len(h.working) == 0 {
		return "nothing"
	}
	i, effect, payload := h.random.IntN(len(h.working)), record.Verdict(h.random.IntN(4)), fmt.Sprint(len(h.log))
	c := h.working[i]
	h.working = slices.Delete(h.working, i, i+1)
	c.end(effect, payload)
	h.ousted[c] = true
	if doubt, tookOver := h.doubts[c]; tookOver && (effect == record.VerdictRejected || effect == record.VerdictNotStarted) { // neither is evidence
		if h.model.owner == c {
			h.model = doubt
		}
	} else if h.model.owner == c || h.model.state == "" && h.model.ticksLeft <= 0 { // a result is kept unless another has the record
		fingerprint := c.work.Fingerprint
		h.model = map[record.Verdict]model{
			record.VerdictDone:     {"done", fingerprint, payload, c, answerTicks},
			record.VerdictRejected: {"rejected", fingerprint, payload, c, answerTicks},
			record.VerdictInDoubt:  {"doubt", fingerprint, payload, c, doubtTicks},
		}[effect]
	}
	return fmt.Sprint("end ", i, " with ", effect)
}

func (h *history) pause() string {
	if len(h.working) == 0 {
		return "nothing"
	}
	c := h.working[len(h.working)-1]
	c.paused.Store(!c.paused.Load())
	return fmt.Sprint("paused ", c.paused.Load())
}

func (h *history) tick() string {
	advance(tick)
	m := &h.model
	m.ticksLeft--
	for _, c := range h.working {
		h.ousted[c] = h.ousted[c] || c != m.owner && !c.paused.Load()
	}
	if m.state == "running" || m.state == "lapsed" {
		m.state = "lapsed"
		if !m.owner.paused.Load() && !h.ousted[m.owner] {
			m.state, m.ticksLeft = "running", doubtTicks
		}
	}
	if m.ticksLeft <= 0 {
		*m = model{}
	}
	return "tick"
}

func (h *history) settle() string {
	m, want := &h.model, "settled"
	switch {
	case m.state == "":
		want = "not found"
	case m.state == "running":
		want = "in progress"
	case m.doubtful():
		want, *m = "ok", model{"done", m.fingerprint, "set", nil, forever}
	case m.payload == "set":
		want = "ok"
	}
	require.Equal(h, want, describeError(operator.On(newStore(h.backend)).Settle(h.Context(), id, record.KindFunc, "set")), "%q", h.log)
	return "settle"
}

func (h *history) forget() string {
	want := "ok"
	switch h.model.state {
	case "":
	case "running":
		want = "in progress"
	case "lapsed":
		h.model = model{}
	default: // it stays forgotten, whatever ending comes late
		h.model = model{ticksLeft: forever}
	}
	require.Equal(h, want, describeError(operator.On(newStore(h.backend)).Forget(h.Context(), id)), "%q", h.log)
	return "forget"
}
