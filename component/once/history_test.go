package once_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
)

func eventsOf(found once.Record) (events []string) {
	for _, e := range found.History {
		events = append(events, strings.TrimSpace(e.Event+" "+e.Step))
	}
	return events
}

func TestAHistoryTellsWhatHappened(t *testing.T) {
	everywhere(t, map[string]func(r trial){
		"an order that was refunded": func(r trial) {
			b, p := newBank(losesAnswer), &pending{after: aDay}
			began := time.Now().Truncate(time.Millisecond)
			code := inOrder(func(ctx context.Context) (string, error) { return b.step(ctx, "charge") }, named("paid", p.ask, once.ReadOnly()))
			for range 4 {
				require.ErrorIs(r, r.attempt(code), once.ErrInProgress)
			}
			require.NoError(r, once.Wake(r.Context(), r.store.Records, r.id()))
			r.cancel()
			require.ErrorIs(r, r.attempt(code), once.ErrAborted)
			found := r.inspect()
			require.Equal(r, []string{
				"accepted", "step_in_doubt charge", "failed", "step_done charge", "step_waiting paid", "waiting", "woken",
				"cancelled", "step_done undo:charge", "aborted",
			}, eventsOf(found))
			assert.Equal(r, errTimeout.Error(), found.History[1].Text)
			assert.Equal(r, 2, found.History[5].Repeats)
			assert.Equal(r, "it was cancelled", found.History[9].Text)
			for _, e := range found.History {
				assert.WithinRange(r, e.At, began, time.Now())
				began = e.At
			}
			assert.NotContains(r, fmt.Sprint(found), "receipt")
		},
		"earlier inputs": func(r trial) {
			job := define(r, func(ctx context.Context, card string) (string, error) {
				return once.Step(ctx, "charge", func(context.Context) (string, error) {
					if card == "bad" {
						return "", once.Reject(errCardDeclined)
					}
					return "", nil
				})
			})
			require.ErrorIs(r, errorOf(job.Do(r.Context(), r.store.Records, "k", "bad")), once.ErrAborted)
			assert.Equal(r, []string{"accepted", "step_rejected charge", "aborting", "aborted"}, eventsOf(recordOf(r, job)))
			require.NoError(r, errorOf(job.Do(r.Context(), r.store.Records, "k", "good")))
			found := recordOf(r, job)
			assert.Equal(r, []string{"aborted", "accepted", "step_done charge", "done"}, eventsOf(found))
			assert.Equal(r, errCardDeclined.Error(), found.History[0].Text)
		},
	})
}

func TestAHistoryKeepsItsFirstAndLastEntries(t *testing.T) {
	withFakeClock(t, "in memory", func(r trial) {
		var parts []job
		for i := range 100 {
			parts = append(parts, named(fmt.Sprint(i), returns("")))
		}
		require.Error(r, r.attempt(inOrder(append(parts[:80:80], fails(fmt.Errorf("%500s", "long")))...)))
		require.NoError(r, r.attempt(inOrder(parts...)))
		found := r.inspect()
		events := eventsOf(found)
		require.Len(r, events, 64)
		assert.Equal(r, []string{"accepted", "step_done 14", "omitted", "step_done 55", "done"}, []string{events[0], events[15], events[16], events[17], events[63]})
		assert.Equal(r, 103-63, found.History[16].Repeats)
		assert.Len(r, found.History[42].Text, 400)
	})
}
