package runner_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
)

const cutOffFor = 3 * record.OrphanGrace

// cutOff is a server that loses the store once it has written a job's entry, and before it has written the job.
type cutOff struct {
	record.Backend
	away atomic.Bool
	// diesOnceStored means that it gets no further than its late ending.
	diesOnceStored bool
}

func (c *cutOff) Schedule(ctx context.Context, name, id string, wait time.Duration) (record.Due, error) {
	if c.away.Swap(true) {
		return record.Due{}, outage.ErrUnavailable
	}
	return c.Backend.Schedule(ctx, name, id, wait)
}

func (c *cutOff) Claim(ctx context.Context, id string, previous, next *record.Record) (record.Claim, *record.Record, error) {
	claim, found, err := c.Backend.Claim(ctx, id, previous, next)
	return cutOffClaim{pausable{claim, &c.away}, c}, found, err
}

type cutOffClaim struct {
	record.Claim
	server *cutOff
}

func (cutOffClaim) Replace(*record.Record) (record.Claim, error) { return nil, outage.ErrUnavailable }

func (c cutOffClaim) End(next *record.Record, over func(error)) {
	time.AfterFunc(cutOffFor, func() {
		c.server.away.Store(c.server.diesOnceStored)
		c.Claim.End(next, over)
	})
}

func TestAJobWhoseRecordLandsLateStillEnds(t *testing.T) {
	for name, dies := range map[string]bool{"its server lives": false, "its server dies": true} {
		inMemory(t, name, func(t *testing.T, m *recordtest.Memory) {
			var runs atomic.Int32
			job := once.Define("late", func(context.Context, int) (int32, error) { return runs.Add(1), nil })
			go func() { _ = once.Work(t.Context(), runner.NewHandle(m, newStore(m).Reporter, ""), job) }()

			work := record.NewWork(record.KindHTTP)
			work.ID, work.InSteps = id, true
			attempt, _, err := newStore(&cutOff{Backend: m, diesOnceStored: dies}).Begin(t.Context(), &work)
			require.NoError(t, err)
			attempt.Bind(context.WithCancelCause(t.Context()))
			ctx, err := attempt.Start()
			require.NoError(t, err)
			_, err = job.Run(ctx, 1)
			require.ErrorIs(t, err, once.ErrInProgress)
			require.NoError(t, attempt.Finish(record.Ending{}))

			advance(cutOffFor + record.OrphanGrace + time.Second)
			assert.EqualValues(t, 1, runs.Load())
			assert.False(t, stored(t, m).HasOpenJob())
		})
	}
}
