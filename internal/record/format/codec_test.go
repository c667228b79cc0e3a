package format

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/seal"
)

// under returns a codec with a secret for each letter.
func under(letters string) (c Codec) {
	for _, letter := range []byte(letters) {
		secrets, _ := seal.NewSecrets(bytes.Repeat([]byte{letter}, 32), nil) // it is long enough
		c.Secrets = append(c.Secrets, secrets...)
	}
	return c
}

func running() *record.Record {
	return &record.Record{Owner: "o", State: record.Running, Kind: record.KindFunc, Started: time.UnixMilli(1), Label: "pay"}
}

func TestASealedRecordOpensOnlyWholeAndInItsPlace(t *testing.T) {
	random, c := rand.New(rand.NewPCG(3, 4)), under("a")
	for i := range 40 {
		want := randomRecord(random)
		if i == 0 {
			want.Failure = strings.Repeat("x", firstPiece)
		}
		value := c.Encode("id", want)
		got, err := under("ba").Decode("id", value)
		require.NoError(t, err)
		require.Equal(t, want, got)
		assert.Equal(t, !want.State.Listed(), Unlisted(value))
		owner, _ := OwnerOf(value)
		assert.Equal(t, want.Owner, owner)
		head, _, _ := strings.Cut(value, "\n")
		assert.NotContains(t, c.Encode("id", want), head, "a swap on Redis tells a change by the first line")

		_, err = c.Decode("id2", value)
		require.ErrorIs(t, err, record.ErrAltered)
		for _, other := range []Codec{{}, under("bc")} {
			_, err = other.Decode("id", value)
			require.ErrorIs(t, err, record.ErrSecretMissing)
		}
		for at := len("4 "); at < len(value); at++ {
			changed := []byte(value)
			changed[at] ^= 1 << random.IntN(8)
			for _, damaged := range []string{value[:at], string(changed), value + value[at:]} {
				_, err := c.Decode("id", damaged)
				require.ErrorIs(t, err, record.ErrSealed, "%q", damaged)
			}
		}
	}
}

func TestStepsOpenAfterAnotherServerHasSealedTheirRecordAnew(t *testing.T) {
	step := record.Step{Name: "a", Serial: 1, State: record.StepDone, Result: "7"}
	value := under("ba").Encode("id", running())
	got, err := under("ab").Decode("id", value+under("ab").EncodeStep("id", step))
	require.NoError(t, err)
	assert.Equal(t, []record.Step{step}, got.Steps)

	for _, foreign := range []string{under("b").EncodeStep("id2", step), Codec{}.EncodeStep("id", step)} {
		_, err = under("b").Decode("id", value+foreign)
		require.ErrorIs(t, err, record.ErrSealed)
	}
}

func TestARunningRecordStaysUnsealedForItsOwner(t *testing.T) {
	value := Codec{}.Encode("id", running())
	found, err := under("a").Decode("id", value)
	require.NoError(t, err)
	assert.Equal(t, value, under("a").Encode("id", found))
	found.State = record.InDoubt
	assert.True(t, isSealed(under("a").Encode("id", found)))
}

func TestTheStartOfALargeSealedRecordRefusesDuplicates(t *testing.T) {
	c, large := under("a"), running()
	large.Fingerprint, large.Steps = "print", []record.Step{{Name: "a", State: record.StepDone, Result: strings.Repeat("7", Large)}}
	for _, value := range []string{c.Encode("id", large), c.Encode("id", &record.Record{State: record.Running, Kind: record.KindFunc,
		Fingerprint: "print", Started: large.Started}) + c.EncodeStep("id", large.Steps[0])} {
		start := c.DecodeStart("id", value[:StartSize])
		require.NotNil(t, start)
		assert.Equal(t, "print", start.Fingerprint)
		assert.Nil(t, under("b").DecodeStart("id", value[:StartSize]))
	}
}

func TestAnOperatorsAnswerOverrulesTheSealedOneThatAnEarlierReleaseKeptBesideIt(t *testing.T) {
	r := running()
	r.State, r.Kind, r.Result, r.UnknownFields = record.Done, record.KindHTTP, "200\n\n", "a6:sealed"
	got, err := decode(encode(r))
	require.NoError(t, err)
	assert.Equal(t, []string{"200\n\n", ""}, []string{got.Result, got.UnknownFields})
}
