//go:build !race

// The race detector does not see that the fake clock orders a goroutine which it wakes after the one that slept.

package simulation_test

import (
	"testing"
	"testing/cryptotest"
	"testing/synctest"
)

func TestJobSchedules(t *testing.T) {
	reached := map[string]int{"takeovers": 0, "undos": 0, "cancels": 0, "decisions of an operator": 0, "answers that were held back": 0, "done": 0, "second inputs": 0,
		"late endings": 0, "settled jobs": 0, "forgotten jobs": 0}
	for seed := *firstSeed; seed < *firstSeed+*schedules && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			cryptotest.SetGlobalRandom(t, seed) // a back-off's jitter goes by its owner
			f := &fleet{reached: reached, ledger: newLedger(), id: "job:" + key + ":" + key}
			f.begin(t, seed, 1)
			f.inRequest, f.shipIsFinal, f.maxCalls, f.deploy = f.chance(2), f.chance(2), 1+f.random.IntN(5), deploys[0]
			if f.chance(2) {
				f.deploy = deploys[f.random.IntN(len(deploys))]
			}
			f.play()
			if t.Failed() {
				t.Logf("seed %d, deploy %q: %q", seed, f.deploy.kind, f.trace)
			}
		})
	}
	t.Logf("%d schedules: %v", *schedules, reached)
	for what, count := range reached {
		if count < int(*schedules/200) {
			t.Error("the schedules reach too few", what)
		}
	}
}
