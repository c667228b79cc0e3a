//go:build !race

// The race detector does not see that the fake clock orders a goroutine which it wakes after the one that slept.

package simulation_test

import (
	"testing"
	"testing/cryptotest"
	"testing/synctest"

	"github.com/ginonce/ginonce/internal/record"
)

func TestJobSchedules(t *testing.T) {
	playFleets(t, 1, []string{
		"takeovers", "undos", "cancels", "decisions of an operator", "answers that were held back", "done", "second inputs", "late endings",
		"settled jobs", "forgotten jobs", "waits", "wakes", "attempts that were given up", "undos that passed an Independent one",
	}, func(f *fleet) {
		f.define, f.observe = defineCheckout, f.audit
		f.inRequest, f.shipIsFinal, f.maxCalls = f.chance(2), f.chance(2), 1+f.random.IntN(5)
		f.independent = []string{"", "charge", "points"}[f.random.IntN(3)]
		if f.chance(2) {
			f.deploy = deploys[f.random.IntN(len(deploys))]
		}
		f.play()
	})
}

func TestWakeSchedules(t *testing.T) {
	playFleets(t, 2, []string{"waits", "wakes", "wakes during an attempt", "commits", "rollbacks", "takeovers", "calls that landed late"}, playWakes)
}

func TestTriggerSchedules(t *testing.T) {
	playFleets(t, 3, []string{
		"runs of Unique", "runs of Latest", "runs of Debounce", "aborted runs", "triggers during an attempt", "commits", "rollbacks", "cancels",
		"takeovers", "decisions of an operator", "attempts that were given up", "overlaps after a pause or a hang", "calls that landed late",
	}, playTriggers)
}

// playFleets fails unless the schedules often reach each of the goals.
func playFleets(t *testing.T, stream uint64, goals []string, play func(*fleet)) {
	reached := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*schedules && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			cryptotest.SetGlobalRandom(t, seed) // a back-off's jitter goes by its owner
			f := &fleet{reached: reached, ledger: newLedger(), timeline: timeline{deaths: map[string]bool{}}, id: record.JobID(key, key)}
			f.begin(t, seed, stream)
			f.deploy, f.writesTogether = deploys[0], f.chance(3)
			play(f)
			if t.Failed() {
				t.Logf("seed %d, deploy %q: %q", seed, f.deploy.kind, f.trace)
			}
		})
	}
	t.Logf("%d schedules: %v", *schedules, reached)
	for _, goal := range goals {
		if reached[goal] < int(*schedules/400) && !t.Failed() {
			t.Error("the schedules reach too few", goal)
		}
	}
}
