package format

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/history"
	"github.com/ginonce/ginonce/internal/record"
)

// jobsThatWait are what testdata/v3-waits.json holds, by what each is about.
func jobsThatWait() map[string]*record.Record {
	at := func(seconds float64) time.Time { return time.UnixMilli(1798755041509 + int64(seconds*1000)) }
	with := func(state record.State, job record.Job, change func(*record.Record)) *record.Record {
		job.Name, job.Retention = "checkout", 24*time.Hour
		r := &record.Record{
			Owner: "FCPh408SRuG0weUfKCophA", State: state, Kind: record.KindFunc, Mode: record.InSteps, Started: at(0), Host: "pay-1",
			Provider: record.Provider{Seed: "lK67JgJ5Az40lzqKlx5TAA"}, Job: &job,
		}
		change(r)
		return r
	}
	return map[string]*record.Record{
		"a job that waits for the bank": with(record.Waiting, record.Job{
			Input: "7", Pace: record.Pace{Pause: record.Awaiting, Since: at(3600), Finished: 1, AwaitingSince: at(1)},
		}, func(r *record.Record) {
			r.History = history.History{
				{Event: history.Accepted, At: at(0)},
				{Event: history.StepDone, At: at(0.5), Until: at(0.5), Step: "charge"},
				{Event: history.Waiting, At: at(1), Until: at(61), Repeats: 2, Text: "not decided"},
				{Event: history.TriedNow, At: at(62), Text: "the bank is back", By: "support"},
			}
		}),
		"a job that was given up, and is set aside": with(record.Running, record.Job{
			Input: "7", Failures: 3, Pace: record.Pace{Pause: record.SetAside, Wait: time.Minute, LapseCounted: true, TimedOut: true, Discount: 1, Deaths: 2},
		}, func(r *record.Record) {
			r.Steps = []record.Step{
				{Name: "paid", State: record.StepOpen, Result: "not decided", Call: record.Call{Began: at(1), Ended: at(1.25), Waits: true}},
				{Name: "ship", State: record.StepBegun, Call: record.Call{Began: at(2)}},
			}
		}),
		"a debounced run": with(record.Waiting, record.Job{
			Input: "7", Pace: record.Pace{Pause: record.Debounced}, Recurrence: &record.Recurrence{Quiet: time.Second, Longest: time.Minute}, Triggered: at(-5),
		}, func(r *record.Record) { r.Taken = []string{"5933941172010460", "17"} }),
		"a unique job in its cooldown": with(record.JobEnded, record.Job{
			Ended: true, Result: "true", Recurrence: &record.Recurrence{Unique: true, Cooldown: time.Hour}, EndedAt: at(9),
		}, func(*record.Record) {}),
		"a delayed start, as a message has it": with(record.Waiting, record.Job{Input: "7", Pace: record.Pace{Wait: time.Hour}}, func(*record.Record) {}),
	}
}

func TestStoredWaitsAndHistoriesOpen(t *testing.T) {
	text, err := os.ReadFile("../testdata/v3-waits.json")
	require.NoError(t, err)
	var stored map[string]string
	require.NoError(t, json.Unmarshal(text, &stored))
	for about, want := range jobsThatWait() {
		for _, value := range []string{stored[about], encode(want)} {
			got, err := decode(value)
			require.NoError(t, err, about)
			assert.Equal(t, want, got, about)
		}
	}
}
