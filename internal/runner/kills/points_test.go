package kills_test

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/sql/records"
)

// stops has a point before and after each write to a store.
type stops struct {
	record.Backend
	trouble string
	orders  map[string]string // by record
	left    map[string]*atomic.Int32
	arrive  func(order string)
	arrived sync.WaitGroup
	stopped atomic.Int32
	goOn    chan struct{}

	onTheWay chan struct{} // has one for each checkout that has begun, and has yet to arrive
}

func stopAtPoints(store once.Store, p plan) *stops {
	s := &stops{Backend: runner.Of(store).Backend, trouble: p.Trouble, orders: map[string]string{}, left: map[string]*atomic.Int32{}, goOn: make(chan struct{})}
	s.onTheWay = make(chan struct{}, atOnce)
	arrivals := map[string]func(){}
	for point := range points {
		order := p.order(point)
		s.orders[p.recordID(order)], s.left[order] = order, new(atomic.Int32)
		s.left[order].Store(int32(point))
		s.arrived.Add(1)
		arrivals[order] = sync.OnceFunc(func() {
			<-s.onTheWay
			s.arrived.Done()
		})
	}
	s.arrive = func(order string) { arrivals[order]() }
	runner.Of(store).Backend = s
	return s
}

// effect is a point beside a call of the provider.
func (s *stops) effect(order string) error {
	if s.left[order].Add(-1) != -1 {
		return nil
	}
	s.stopped.Add(1)
	switch s.trouble {
	case failing:
		return outage.ErrUnavailable
	case killed, paused:
		s.arrive(order)
		<-s.goOn
	}
	return nil
}

// point is one beside a write.
func (s *stops) point(order string) error {
	if err := s.effect(order); s.trouble != cutOff || s.left[order].Load() >= 0 {
		return err
	}
	return outage.ErrUnavailable
}

func (s *stops) around(order string, write func() error) error {
	if err := s.point(order); err != nil {
		return err
	}
	return cmp.Or(write(), s.point(order))
}

func (s *stops) Schedule(ctx context.Context, name, id string, wait time.Duration) (due record.Due, err error) {
	err = s.around(s.orders[id], func() (err error) {
		due, err = s.Backend.Schedule(ctx, name, id, wait)
		return err
	})
	return due, err
}

func (s *stops) SwapDue(ctx context.Context, id string, previous, next *record.Record, wait time.Duration) (due record.Due, swapped bool, err error) {
	err = s.around(s.orders[id], func() (err error) {
		due, swapped, err = s.Backend.SwapDue(ctx, id, previous, next, wait)
		return err
	})
	return due, swapped && err == nil, err
}

func (s *stops) Claim(ctx context.Context, id string, previous, next *record.Record) (record.Claim, *record.Record, error) {
	order := s.orders[id]
	if err := s.point(order); err != nil {
		return nil, nil, err
	}
	claim, found, err := s.Backend.Claim(ctx, id, previous, next)
	if err = cmp.Or(s.point(order), err); claim == nil || err != nil {
		return nil, found, err
	}
	return stoppedClaim{claim, s, order}, nil, nil
}

type stoppedClaim struct {
	record.Claim
	stops *stops
	order string
}

func (c stoppedClaim) Save(step record.Step) error {
	return c.stops.around(c.order, func() error { return c.Claim.Save(step) })
}

func (c stoppedClaim) Replace(next *record.Record) (record.Claim, error) {
	err := c.stops.around(c.order, func() (err error) {
		c.Claim, err = c.Claim.Replace(next)
		return err
	})
	return c, err
}

func (c stoppedClaim) End(next *record.Record, over func(error)) {
	if err := c.stops.point(c.order); err != nil {
		over(err)
		return
	}
	c.Claim.End(next, over)
	_ = c.stops.point(c.order) // its reply makes no difference
}

func (s *stops) Begin(ctx context.Context, claim record.Claim, isolation int) (record.Tx, error) {
	c := claim.(stoppedClaim)
	tx, err := s.Backend.(record.Transactor).Begin(ctx, c.Claim, isolation)
	if err != nil {
		return nil, err
	}
	return stoppedTx{tx.(*records.Tx), c}, nil
}

type stoppedTx struct {
	*records.Tx
	claim stoppedClaim
}

func (t stoppedTx) Commit(ending *record.Record, step *record.Step) error {
	if err := t.claim.stops.point(t.claim.order); err != nil {
		_ = t.Rollback() // no work here commits apart
		return err
	}
	err := t.Tx.Commit(ending, step)
	_ = t.claim.stops.point(t.claim.order) // the store finds out about a lost reply by itself, which its own tests show
	return err
}
