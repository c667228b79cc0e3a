package records

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/record"
)

func randomRecord(random *rand.Rand) *record.Record {
	text := func() string {
		b := make([]byte, random.IntN(20))
		for i := range b {
			b[i] = "1 -\n\x00\xff"[random.IntN(6)]
		}
		return string(b)
	}
	digest := func() string { return record.Fingerprint(lease.NewOwner()) }
	return &record.Record{
		Owner: digest(), State: record.State("rdxu"[random.IntN(4)]), Kind: record.Kind("jh"[random.IntN(2)]), Reported: random.IntN(2) == 0,
		Fingerprint: []string{"", digest()}[random.IntN(2)], Started: time.UnixMilli(random.Int64N(1 << 42)),
		Attempts: random.IntN(1000), DoubtRetention: time.Duration(random.Int64N(1<<40)) * time.Millisecond,
		Host: []string{"", "pay-1"}[random.IntN(2)], Failure: text(), Payload: text(),
	}
}

func TestARecordSurvivesEncodingAndNoDamageDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		want := randomRecord(random)
		value := encode(want)
		got, err := decode(value, 0)
		require.NoError(t, err)
		got.Version = ""
		require.Equal(t, want, got)

		for at := range len(value) {
			changed := []byte(value)
			changed[at] ^= 1 << random.IntN(8)
			for _, damaged := range []string{value[:at], string(changed), value + value[at:]} {
				_, err := decode(damaged, 0)
				require.ErrorIs(t, err, record.ErrCorrupt, "%q", damaged)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add("1 owner rh! print 1 2 3 2 host ", "\nno200\n\n")
	f.Add("1 o dj - 0 0 0 99 - ", "\n")
	f.Fuzz(func(t *testing.T, before, after string) {
		// With the right checksum, the fuzzer gets past it.
		for _, value := range []string{before + after, string(appendChecksum([]byte(before), []byte(after))) + after} {
			first, err := decode(value, 0)
			if err != nil {
				require.ErrorIs(t, err, record.ErrCorrupt)
				continue
			}
			require.Equal(t, first.State == record.Done || first.State == record.Rejected, finished(value))
			require.Equal(t, value, first.Version+first.Failure+first.Payload)
			require.LessOrEqual(t, len(first.Version), maxHead)
			require.GreaterOrEqual(t, first.DoubtRetention, time.Duration(0))
		}
	})
}
