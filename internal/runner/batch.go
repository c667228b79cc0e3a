package runner

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/machine"
	"github.com/ginonce/ginonce/internal/record"
)

// A batch is one run of work for many records. Each has an Attempt of its own, with the rules of
// single work. They share the context and, on a back end with transactions, the transaction and the owner.

// waveSize is how many records are claimed or ended at once.
const waveSize = 1000

// Batch is like an Attempt, for all the records that it could claim. Its calls come in this
// order: Bind, Start and Finish if any is Fresh, and then AwaitOthers.
type Batch struct {
	store   *Store
	terms   *record.Work
	members []*member
	fresh   []*member // those with an attempt
	run     Run
	tx      record.BatchTx // nil unless a transaction has begun

	endRerun context.CancelFunc // may be nil
}

// member is one record of a batch. Without an attempt or an error, it was done before.
type member struct {
	work    record.Work
	attempt *Attempt
	err     error
}

// BeginBatch claims those of the ids that it can, which must differ. The terms have no ID, and no steps.
// It never waits for a record, so two batches cannot wait for each other. It fails only with ErrInTransaction.
func (s *Store) BeginBatch(ctx context.Context, terms *record.Work, ids []string) (*Batch, error) {
	if RunOf(ctx).Tx() != nil {
		return nil, ErrInTransaction
	}
	terms.MixSeed(s.Namespace)
	if backend, ok := s.Backend.(record.BatchTransactor); ok {
		ctx, terms.BatchOwner = backend.ForBatch(ctx), record.NewOwner()
	}
	b := &Batch{store: s, terms: terms, members: make([]*member, len(ids))}
	for i, id := range ids {
		b.members[i] = &member{work: *terms}
		b.members[i].work.ID = id
	}
	b.claim(ctx)
	b.fresh = slices.DeleteFunc(slices.Clone(b.members), func(m *member) bool { return m.attempt == nil })
	return b, nil
}

// Fresh returns the ids that the batch has claimed, in the order in which they were given.
func (b *Batch) Fresh() []string {
	ids := make([]string, len(b.fresh))
	for i, m := range b.fresh {
		ids[i] = m.work.ID
	}
	return ids
}

// Refusals returns, by id, why a record is neither Fresh nor done, or did not end as Finish was told.
func (b *Batch) Refusals() map[string]error {
	refusals := map[string]error{}
	for _, m := range b.members {
		if m.err != nil {
			refusals[m.work.ID] = m.err
		}
	}
	return refusals
}

// Bind is as on Attempt. The loss of any record ends the work.
func (b *Batch) Bind(ctx context.Context, cancel context.CancelCauseFunc) {
	for _, m := range b.fresh {
		m.attempt.Bind(ctx, cancel)
	}
	// The work as a whole has no record, and so no provider key. After a pause, one lease's clock speaks for all.
	b.run.Context, b.run.attempt = b.fresh[0].attempt.run.Context, b.store.newAttempt(b.terms, nil, &record.Record{})
}

// Start is as on Attempt. The work's context ends when the reruns of any of its records must stop.
func (b *Batch) Start() (_ context.Context, err error) {
	var first time.Time
	for _, m := range b.fresh {
		if deadline, _ := m.attempt.machine.MayBegin(time.Now()); !deadline.IsZero() && (first.IsZero() || deadline.Before(first)) {
			first = deadline // one that has passed ends the context at once
		}
	}
	if !first.IsZero() {
		b.run.Context, b.endRerun = context.WithDeadline(b.run.Context, first)
	}
	if err = ended(&b.run); err != nil || !b.terms.InTx {
		return &b.run, err
	}
	claims := make([]record.Claim, len(b.fresh))
	for i, m := range b.fresh {
		claims[i] = m.attempt.claim
	}
	b.tx, err = b.store.Backend.(record.BatchTransactor).BeginBatch(&b.run, claims, b.terms.Isolation)
	b.run.tx = b.tx
	return &b.run, err
}

// Finish is as on Attempt, with the same ending for each record. They keep no result. It returns nil, since each
// record has an error of its own among the Refusals.
func (b *Batch) Finish(ending record.Ending) error {
	ending.Result = b.terms.Kind.NotKept()
	b.run.end()
	if b.endRerun != nil {
		b.endRerun()
	}
	if b.tx == nil {
		b.finishSideBySide(func(a *Attempt) error { return a.Finish(ending) })
		return nil
	}
	committed, txErr := b.endTx(ending)
	conclude := func(a *Attempt) error {
		return a.conclude(func() machine.Next { return a.machine.Written(txErr) })
	}
	if !committed {
		b.finishSideBySide(conclude)
		return nil
	}
	for _, m := range b.fresh { // nothing is left to store
		m.err = conclude(m.attempt)
	}
	return nil
}

// endTx tells each attempt's machine the ending, and makes at once the write that they all ask for: a commit or a rollback.
func (b *Batch) endTx(ending record.Ending) (committed bool, err error) {
	endings := make([]*record.Record, 0, len(b.fresh))
	for _, m := range b.fresh {
		a := m.attempt
		a.run.tx = b.tx
		a.leaveWork()
		if write := a.machine.End(a.exit(ending)).Write; write.Kind == machine.CommitEnding {
			endings = append(endings, write.Record)
		}
	}
	if len(endings) < len(b.fresh) {
		return false, b.tx.Rollback()
	}
	err = b.tx.CommitAll(endings)
	return err == nil, err
}

// finishSideBySide ends each attempt. Once the store has failed to take an
// ending, the rest go at once, so that the caller does not wait for a timeout in each wave.
func (b *Batch) finishSideBySide(finish func(*Attempt) error) {
	var storeIsAway atomic.Bool
	for rest, size := b.fresh, 0; len(rest) > 0; rest = rest[size:] {
		if size = len(rest); !storeIsAway.Load() {
			size = min(size, waveSize)
		}
		sideBySide(rest[:size], func(_ int, m *member) {
			m.err = finish(m.attempt)
			if !m.attempt.released.Load() {
				storeIsAway.Store(true)
			}
		})
	}
}

// sideBySide lets a back end gather the calls for the members into pipelines or statements.
func sideBySide(members []*member, visit func(i int, m *member)) {
	var visits sync.WaitGroup
	for i, m := range members {
		visits.Go(func() { visit(i, m) })
	}
	visits.Wait()
}
