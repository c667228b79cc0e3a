package history

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func at(second int) time.Time { return time.Unix(int64(second), 0) }

func TestALongHistoryKeepsItsFirstAndLastEntriesAndCountsTheRest(t *testing.T) {
	const steps = 200
	var h History
	for n := range steps {
		h = h.With(Entry{Event: StepDone, At: at(n), Step: strconv.Itoa(n)})
	}
	require.Len(t, h, MaxEntries)
	dropped := steps - (MaxEntries - 1)
	assert.Equal(t, "0", h[0].Step)
	assert.Equal(t, Entry{Event: Omitted, At: at(keptFirst), Until: at(keptFirst + dropped - 1), Repeats: dropped}, h[keptFirst])
	assert.Equal(t, strconv.Itoa(keptFirst+dropped), h[keptFirst+1].Step)
	assert.Equal(t, strconv.Itoa(steps-1), h[MaxEntries-1].Step)
}

func TestARepeatIsCountedOnlyUntilThereIsProgress(t *testing.T) {
	failed := func(second int, text string) Entry { return Entry{Event: Failed, At: at(second), Text: text} }
	done := Entry{Event: StepDone, At: at(4), Step: "charge"}
	before := History{failed(1, "busy"), failed(2, "down")}

	assert.Equal(t, History{
		{Event: Failed, At: at(1), Until: at(3), Repeats: 1, Text: "busy"}, failed(2, "down"), done, failed(5, "busy"),
	}, before.With(failed(3, "busy"), done, failed(5, "busy")))
	assert.Equal(t, failed(1, "busy"), before[0], "records share a history")
}

func TestAnotherRunKeepsOnlyEndingsAndDecisions(t *testing.T) {
	cancelled, aborted := Entry{Event: Cancelled, At: at(3), By: "ann"}, Entry{Event: Aborted, At: at(4)}
	first := History{}.Anew(at(1)).With(Entry{Event: StepDone, At: at(2)}, cancelled, aborted)
	ending, ended := first.Ending()
	assert.True(t, ended)
	assert.Equal(t, aborted, ending)

	second := first.Anew(at(5))
	assert.Equal(t, History{cancelled, aborted, {Event: Accepted, At: at(5)}}, second)
	_, ended = second.Ending()
	assert.False(t, ended)
}
