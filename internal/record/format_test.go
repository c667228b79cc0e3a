package record

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func randomRecord(random *rand.Rand) *Record {
	text := func() string {
		b := make([]byte, random.IntN(20))
		for i := range b {
			b[i] = "1 -\n\x00\xff"[random.IntN(6)]
		}
		return string(b)
	}
	return &Record{
		Owner: newOwner(), State: State("rdxu"[random.IntN(4)]), Kind: Kind("jh"[random.IntN(2)]), Reported: random.IntN(2) == 0,
		Fingerprint: []string{"", newOwner()}[random.IntN(2)], Started: time.UnixMilli(random.Int64N(1 << 42)),
		Attempts: random.IntN(1000), Afterlife: time.Duration(random.Int64N(1<<40)) * time.Millisecond,
		Host: []string{"", thisHost}[random.IntN(2)], Failure: text(), Payload: text(),
	}
}

func TestARecordSurvivesEncodingAndNoDamageDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		want := randomRecord(random)
		value := want.encode()
		got, err := decode(value, 0)
		require.NoError(t, err)
		got.head = ""
		require.Equal(t, want, got)

		for at := range len(value) {
			changed := []byte(value)
			changed[at] ^= 1 << random.IntN(8)
			for _, damaged := range []string{value[:at], string(changed), value + value[at:]} {
				_, err := decode(damaged, 0)
				require.ErrorIs(t, err, ErrCorrupt, "%q", damaged)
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
				require.ErrorIs(t, err, ErrCorrupt)
				continue
			}
			require.Equal(t, first.State == Done || first.State == Rejected, finished(value))
			require.Equal(t, value, first.head+first.Failure+first.Payload)
			require.LessOrEqual(t, len(first.head), maxHead)
			require.GreaterOrEqual(t, first.Afterlife, time.Duration(0))
		}
	})
}
