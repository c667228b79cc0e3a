package pool

import (
	"context"
	"time"

	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// Slot is the right to open one of the work's transactions. It is used by one goroutine at a time.
type Slot struct {
	pool  *Pool
	share *share // nil unless it is a worker's
	begun Conn   // has that transaction open already, if a claim has seen to it
}

// TakeSlot waits for a slot. It fails with ctx's error, or at refuseAt with outage.ErrOverloaded unless that is zero.
// Unless stall is zero, it fails with ErrStalled if no transaction ends within that time.
func (p *Pool) TakeSlot(ctx context.Context, refuseAt time.Time, stall time.Duration) (*Slot, error) {
	if err := p.slots.enterUnlessStalled(ctx, 1, refuseAt, stall); err != nil {
		return nil, err
	}
	return &Slot{pool: p}, nil
}

// TakeWorkersSlot is TakeSlot for a worker. Workers get only half of the slots, so that a backlog of jobs leaves callers the rest.
// The names of their jobs share that half.
func (p *Pool) TakeWorkersSlot(ctx context.Context, job string, refuseAt time.Time) (*Slot, error) {
	share, err := p.workers.enter(ctx, job)
	if err != nil {
		return nil, err
	}
	slot, err := p.TakeSlot(ctx, refuseAt, 0)
	if err != nil {
		p.workers.leave(share)
		return nil, err
	}
	slot.share = share
	return slot, nil
}

// Admit is TakeSlot for new work that wants a slot only later. It takes none, and waits only while others wait for one.
func (p *Pool) Admit(ctx context.Context, refuseAt time.Time, stall time.Duration) error {
	return p.slots.enterUnlessStalled(ctx, 0, refuseAt, stall)
}

// Pool returns the slot's pool.
func (s *Slot) Pool() *Pool { return s.pool }

// Connect returns a connection for the transaction, and whether that has begun on it.
func (s *Slot) Connect(ctx context.Context) (conn Conn, begun bool, err error) {
	if conn, s.begun = s.begun, (Conn{}); conn.Conn != nil {
		return conn, true, nil
	}
	conn, err = s.pool.connect(ctx, ctx, dialect.Writes, Terms{})
	return conn, false, err
}

// Release gives the slot back, if there is one. It serves a caller who waits before it lets the next worker ask.
func (s *Slot) Release() {
	if s == nil {
		return
	}
	if s.begun.Conn != nil {
		s.rollBackBegun()
	}
	s.pool.slots.leave()
	if s.share != nil {
		s.pool.workers.leave(s.share)
	}
}

// rollBackBegun is for a claim that ends before its work starts.
func (s *Slot) rollBackBegun() {
	defer s.begun.GiveBack()
	ctx, cancel := context.WithTimeout(context.Background(), s.pool.Timeout)
	defer cancel()
	if _, err := s.begun.ExecContext(ctx, "ROLLBACK"); err != nil {
		s.begun.Drop()
	}
}
