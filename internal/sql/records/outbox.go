package records

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
	"github.com/ginonce/ginonce/internal/sql/worktx"
)

// outbox is a record.Outbox. It only adds rows, whose keys no other has, and so neither waits nor holds anybody up.
// Where a read in the transaction would lock, it reads what is committed on another connection, and its own rows by their keys.
type outbox struct {
	store *Store
	// within runs statements in the transaction.
	within func(context.Context, func(tx dialect.DB) error) error
	own    func() *ownKeys
}

// ownKeys has the keys of the messages that one transaction has posted, by the ids of their jobs.
type ownKeys struct {
	mu   sync.Mutex
	byID map[string][][]byte
}

func (o *ownKeys) add(id string, key []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byID == nil {
		o.byID = map[string][][]byte{}
	}
	if len(o.byID[id]) < record.MaxMessages {
		o.byID[id] = append(o.byID[id], key)
	}
}

func (o *ownKeys) of(id string) [][]byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	return sorted(o.byID[id])
}

func (o outbox) Post(ctx context.Context, m record.Message) error {
	s := o.store
	if s.noInbox != nil {
		return s.noInbox
	}
	return o.within(ctx, func(tx dialect.DB) error {
		key, err := s.dialect.PostApart(tx, s.messageOf(m, 0))
		if key != nil && err == nil {
			o.own().add(m.ID, key)
		}
		return err
	})
}

func (o outbox) PostIfNew(ctx context.Context, m record.Message) (posted bool, err error) {
	s := o.store
	if s.noInbox != nil {
		return false, s.noInbox
	}
	err = o.within(ctx, func(tx dialect.DB) (err error) {
		posted, err = s.dialect.PostIfNew(tx, s.messageOf(m, 0))
		return err
	})
	return posted, err
}

func (o outbox) Peek(ctx context.Context, id string) (*record.Record, []record.Message, error) {
	s := o.store
	if s.noInbox != nil {
		return nil, nil, s.noInbox
	}
	var seen jobView
	err := o.within(ctx, func(tx dialect.DB) error {
		switch freely, err := s.dialect.ReadsFreely(tx); {
		case err != nil:
			return err
		case freely:
			seen, err = only(s.viewJobs(tx, [][]byte{dialect.ID(id)}))
			return err
		}
		// The application's transactions may have every connection, and each be waiting here.
		r := s.views.do(ctx, pool.Terms{IsRenewal: true}, dialect.ID(id))
		keys := o.own().of(id)
		if seen = r.value; r.err != nil || len(keys) == 0 {
			return r.err
		}
		own, err := s.dialect.OwnMessages(tx, keys)
		seen.messages = slices.Concat(seen.messages, own)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	found := s.decode(id, seen.record)
	return found.record, s.decodeMessages(id, seen.messages), found.damage
}

// jobView is a job's rows.
type jobView struct {
	messages []dialect.StoredMessage
	record   *dialect.Snapshot
}

// viewJobs reads the messages first, since a delivery discards them last.
func (s *Store) viewJobs(db dialect.DB, ids [][]byte) ([]jobView, error) {
	return dialect.Run(db, dialect.Reads, func(ctx context.Context, conn dialect.Conn) ([]jobView, error) {
		db := dialect.On(ctx, conn)
		messages, err := s.readMessages(db, ids)
		if err != nil {
			return nil, err
		}
		lookups := make([]dialect.Lookup, len(ids))
		for i, id := range ids {
			lookups[i] = dialect.Lookup{ID: id, Whole: true}
		}
		rows, err := s.dialect.Read(db, lookups)
		views := make([]jobView, len(ids))
		for i := 0; i < len(ids) && err == nil; i++ {
			if views[i] = (jobView{messages[i], rows[i]}); len(ids) > 1 && isPartial(rows[i]) {
				views[i].record, err = only(s.dialect.Read(db, lookups[i:i+1]))
			}
		}
		return views, err
	})
}

// Outbox implements record.JobTx.
func (t *Tx) Outbox() record.Outbox {
	within := func(ctx context.Context, do func(dialect.DB) error) error {
		_, err := worktx.Interject(ctx, func(_ context.Context, tx worktx.Interlude) (struct{}, error) { return struct{}{}, do(tx) })
		return t.failToStart(err)
	}
	return worksOutbox{outbox{t.store, within, func() *ownKeys { return &t.posted }}, t}
}

// worksOutbox also knows the jobs that the work has started, whose records are written only at the commit.
type worksOutbox struct {
	outbox
	tx *Tx
}

// started returns the record of such a job, or nil.
func (o worksOutbox) started(ctx context.Context, id string) (next *record.Record, err error) {
	err = o.within(ctx, func(tx dialect.DB) error {
		stands, err := o.tx.stands(tx, o.tx.jobs[id])
		if stands {
			next = o.tx.jobs[id].next
		}
		return err
	})
	return next, err
}

func (o worksOutbox) PostIfNew(ctx context.Context, m record.Message) (posted bool, err error) {
	if started, err := o.started(ctx, m.ID); started != nil || err != nil {
		return false, err
	}
	return o.outbox.PostIfNew(ctx, m)
}

func (o worksOutbox) Peek(ctx context.Context, id string) (*record.Record, []record.Message, error) {
	started, err := o.started(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	found, messages, err := o.outbox.Peek(ctx, id)
	return cmp.Or(started, found), messages, err
}
