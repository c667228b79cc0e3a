package format

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
)

func randomRecord(random *rand.Rand) *record.Record {
	text := func() string {
		b := make([]byte, random.IntN(20))
		for i := range b {
			b[i] = "1 -:s\n\x00\xff"[random.IntN(8)]
		}
		return string(b)
	}
	either := func() bool { return random.IntN(2) == 0 }
	digest := func() string { return []string{"", record.Fingerprint(lease.NewOwner())}[random.IntN(2)] }
	r := &record.Record{
		Owner: record.Fingerprint(lease.NewOwner()), State: record.State("rdxu"[random.IntN(4)]), Kind: record.Kind("jh"[random.IntN(2)]),
		Reported: either(), Legacy: either(), Fingerprint: digest(), Started: time.UnixMilli(random.Int64N(1 << 42)),
		Attempts: random.IntN(1000), DoubtRetention: time.Duration(random.Int64N(1<<40)) * time.Millisecond,
		Host: []string{"", "pay-1"}[random.IntN(2)], Failure: text(),
	}
	r.Provider.Seed = r.Fingerprint
	if either() {
		r.State, r.Mode, r.Label = record.State("rdxuif"[random.IntN(6)]), record.Mode("\x00ts"[random.IntN(3)]), text()
		r.Provider = record.Provider{Seed: digest(), KeyIndex: random.IntN(3), Spent: either(), Doubted: either(), Round: random.IntN(3)}
		r.UnknownFields = []string{"", "Z2:s1"}[random.IntN(2)]
		for i := range random.IntN(3) {
			r.Notes = append(r.Notes, record.Note{Name: text(), Value: text()})
			step := record.Step{
				Name: fmt.Sprint(text(), i), Serial: random.IntN(3), State: record.StepState("bdox"[random.IntN(4)]), Result: text(),
				Chain: text(), Resumable: either(), Bypassed: either(), KeyIndex: random.IntN(3), Spent: either(), Doubted: either(),
				Rejected: either(), ReadOnly: either(),
			}
			if either() {
				step.Began = r.Started
			}
			if step.State == record.StepOpen && step.Doubted { // with a failure, it would be an earlier release's step in doubt
				step.Result = ""
			}
			r.Steps = append(r.Steps, step)
		}
	}
	if r.State != record.Running {
		r.Result = text()
	}
	return r
}

func TestARecordSurvivesEncodingAndNoDamageDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		want := randomRecord(random)
		value := encode(want)
		got, err := decode(value)
		require.NoError(t, err)
		require.Equal(t, want, got)

		for at := range len(value) {
			changed := []byte(value)
			changed[at] ^= 1 << random.IntN(8)
			for _, damaged := range []string{value[:at], string(changed), value + value[at:]} {
				_, err := decode(damaged)
				require.ErrorIs(t, err, record.ErrCorrupt, "%q", damaged)
			}
		}
	}
}

func TestTheLatestSaveOfAStepCounts(t *testing.T) {
	value := encode(&record.Record{Owner: "o", State: record.Running, Kind: record.KindFunc, Started: time.Now()})
	begun, done := record.Step{Name: "a", Serial: 1, State: record.StepBegun}, record.Step{Name: "a", Serial: 2, State: record.StepDone, Result: "7"}
	got, err := decode(value + encodeStep(begun) + encodeStep(done) + encodeStep(begun))
	require.NoError(t, err)
	assert.Equal(t, []record.Step{done}, got.Steps)

	saved := encodeStep(done)
	for at := 1; at < len(saved); at++ {
		for _, damaged := range []string{saved[:at], saved[:at] + "?" + saved[at+1:]} {
			_, err := decode(value + damaged)
			require.ErrorIs(t, err, record.ErrCorrupt, damaged)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add("1 owner rh! print 1 2 3 2 host ", "\nno200\n\n")
	f.Add("2 o uj - 0 0 0 15 - ", "\ns8:a1:ae1:bp1:7")
	f.Fuzz(func(t *testing.T, before, after string) {
		// With the right checksum, the fuzzer gets past it.
		for _, value := range []string{before + after, string(appendChecksum([]byte(before), []byte(after))) + after} {
			first, err := decode(value)
			if err != nil {
				require.ErrorIs(t, err, record.ErrCorrupt)
				continue
			}
			require.Equal(t, !first.State.Listed(), Unlisted(value))
			require.GreaterOrEqual(t, first.DoubtRetention, time.Duration(0))
			second, err := decode(encode(first))
			require.NoError(t, err)
			require.Equal(t, first, second)
		}
	})
}
