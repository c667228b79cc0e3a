// Package lease keeps a claim alive, for locks and records alike.
//
// A store keeps a claim for the length of its lease, so a holder that dies blocks nobody for long.
// One that lives renews it in time. It counts the lease on its own clock, from when it sent the
// last renewal that succeeded, and so knows that it has lost the claim before the store can give it away.
package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/outage"
)

// The default and the shortest length of a lease.
const (
	Default  = 10 * time.Second
	Shortest = 50 * time.Millisecond
)

// renewalsPerLease leaves time to outlast a silent replica between two renewals.
const renewalsPerLease = 4

var (
	// ErrLost is the cause of a holding that ended against its holder's will.
	ErrLost = errors.New("the lease was lost")
	// ErrTaken is the ErrLost that the store reports.
	ErrTaken = fmt.Errorf("%w: the key expired, or was freed or taken", ErrLost)

	// ErrSlow refuses a claim that another may have outlived by the time it was answered.
	ErrSlow = fmt.Errorf("%w: its answer took so long that the lease was used up", outage.ErrUnavailable)

	errLapsed  = fmt.Errorf("%w: it could not be renewed in time", ErrLost)
	errMaxHold = fmt.Errorf("%w: it reached its maximum hold", ErrLost)
)

// CheckTerms names the option that makes no sense, if one does not.
func CheckTerms(length, maxHold time.Duration, maxWaiters int) error {
	switch {
	case length < Shortest:
		return fmt.Errorf("WithLease: %v is under the minimum of %v", length, Shortest)
	case maxHold != 0 && maxHold < Shortest:
		return fmt.Errorf("WithMaxHold: %v is under the minimum of %v", maxHold, Shortest)
	case maxWaiters < 1:
		return fmt.Errorf("WithMaxWaiters: %d is not positive", maxWaiters)
	}
	return nil
}

// Holder is the owner of a claim.
type Holder interface {
	// Renew asks the store to keep the claim for length from now, and does not block. For each
	// of the claim's keys it calls done, on another goroutine: with nil, ErrTaken or an outage.
	Renew(length time.Duration, done func(error))
	// LeaseLost is called at most once.
	LeaseLost(cause error)
}

// Terms describe what was claimed.
type Terms struct {
	Keys    int
	Length  time.Duration
	MaxHold time.Duration // zero means no limit
	// Regainable means that the claim outlives its lease. Renewal then goes on after a lapse, and may win it back.
	Regainable bool
}

// Lease renews a claim. It has no goroutine of its own.
type Lease struct {
	clock   *alarm.Clock
	terms   Terms
	holder  Holder
	claimed time.Time

	mu       sync.Mutex
	alarm    alarm.Alarm
	expires  time.Time // a little before the store could drop the claim
	awaited  int       // replies still to come in this round of renewals
	failure  error     // of this round
	lost     error
	finished bool // no more renewals
}

// Start begins renewing a claim that was sent at claimed.
func (l *Lease) Start(clock *alarm.Clock, terms Terms, claimed time.Time, holder Holder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clock, l.terms, l.holder, l.claimed = clock, terms, holder, claimed
	l.expires = claimed.Add(Trusted(l.lengthAt(claimed)))
	l.alarm.Ringer = l
	l.wakeAt(claimed.Add(terms.Length / renewalsPerLease))
}

// Trusted is the part of a lease that its holder may rely on. The rest allows for
// clocks that drift and timers that fire late.
func Trusted(length time.Duration) time.Duration { return length - length/20 - 5*time.Millisecond }

// Err returns why the lease is lost, if it is. It reads the clock, because after a
// pause of the process a caller can be ahead of the alarm.
func (l *Lease) Err() error {
	l.mu.Lock()
	defer l.unlock(l.lost)
	l.checkClock()
	return l.lost
}

// Clocked returns ctx, which the holder must end on a loss, with an Err that first
// reads the lease's clock.
func (l *Lease) Clocked(ctx context.Context) context.Context { return &clocked{ctx, l} }

type clocked struct {
	context.Context
	lease *Lease
}

func (c *clocked) Err() error {
	if err := c.Context.Err(); err != nil || c.lease.Err() == nil {
		return err
	}
	<-c.Done() // the holder is being told, perhaps on another goroutine
	return c.Context.Err()
}

// Lose ends the lease on the word of a call other than its renewal.
func (l *Lease) Lose(cause error) {
	l.mu.Lock()
	defer l.unlock(l.lost)
	if !l.finished {
		l.lose(cause)
		l.finish()
	}
}

// Stop ends renewal, and returns why the lease was lost before, if it was.
func (l *Lease) Stop() error {
	l.mu.Lock()
	defer l.unlock(l.lost)
	l.checkClock()
	l.finish()
	return l.lost
}

// Ring implements alarm.Ringer: a renewal is due, or the lease has run out.
func (l *Lease) Ring() {
	sent := time.Now()
	if length, due := l.beginRound(sent); due {
		l.holder.Renew(length, func(err error) { l.renewed(sent, length, err) })
	}
}

func (l *Lease) beginRound(now time.Time) (length time.Duration, due bool) {
	l.mu.Lock()
	defer l.unlockInBackground(l.lost)
	l.checkClock()
	if l.finished {
		return 0, false
	}
	if l.lost == nil {
		l.wakeAt(l.expires) // the store may never answer
	}
	if l.awaited > 0 {
		return 0, false
	}
	l.awaited, l.failure = l.terms.Keys, nil
	return l.lengthAt(now), true
}

func (l *Lease) renewed(sent time.Time, length time.Duration, err error) {
	l.mu.Lock()
	defer l.unlockInBackground(l.lost)
	l.awaited--
	l.checkClock()
	if l.finished {
		return
	}
	l.failure = cmp.Or(err, l.failure)
	switch {
	case errors.Is(err, ErrTaken):
		l.lose(err)
		l.finish()
	case errors.Is(err, outage.ErrClosed):
		l.lose(fmt.Errorf("%w: %w", ErrLost, err))
		l.finish()
	case l.awaited > 0:
	case l.failure != nil:
		l.wakeAt(time.Now().Add(min(l.terms.Length/20, 100*time.Millisecond)))
	default:
		l.expires = sent.Add(Trusted(length))
		l.wakeAt(sent.Add(l.terms.Length / renewalsPerLease))
	}
}

// lengthAt is the lease to ask for at a given time.
func (l *Lease) lengthAt(now time.Time) time.Duration {
	if l.terms.MaxHold == 0 {
		return l.terms.Length
	}
	return min(l.terms.Length, l.terms.MaxHold-now.Sub(l.claimed))
}

// wakeAt sets the alarm to a renewal's time, or to the lease's end if that is sooner.
func (l *Lease) wakeAt(renewal time.Time) {
	if l.lost == nil && l.expires.Before(renewal) {
		renewal = l.expires
	}
	l.clock.Set(&l.alarm, renewal)
}

func (l *Lease) checkClock() {
	if l.finished || l.lost != nil || time.Until(l.expires) > 0 {
		return
	}
	if l.failure == nil && l.lengthAt(l.expires) < l.terms.Length/2 {
		l.lose(errMaxHold)
	} else {
		l.lose(errLapsed)
	}
	if !l.terms.Regainable {
		l.finish()
	}
}

func (l *Lease) lose(cause error) {
	if l.lost == nil {
		l.lost = cause
	}
}

func (l *Lease) finish() {
	l.finished = true
	l.clock.Cancel(&l.alarm)
}

// unlock tells the holder of a loss that happened under the mutex, outside it.
func (l *Lease) unlock(lostBefore error) {
	lost := l.lost
	l.mu.Unlock()
	if lost != nil && lostBefore == nil {
		l.holder.LeaseLost(lost)
	}
}

// unlockInBackground is unlock for goroutines that other leases share: the holder's
// logging and observers must not make those late.
func (l *Lease) unlockInBackground(lostBefore error) {
	defer l.mu.Unlock()
	if l.lost != nil && lostBefore == nil {
		go l.holder.LeaseLost(l.lost)
	}
}
