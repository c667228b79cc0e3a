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
	// ErrLapsed is the ErrLost that the holder's own clock shows. A Regainable lease may come back from it.
	ErrLapsed = fmt.Errorf("%w: it could not be renewed in time", ErrLost)

	// ErrSlow refuses a claim that another may have outlived by the time it was answered.
	ErrSlow = fmt.Errorf("%w: its answer took so long that the lease was used up", outage.ErrUnavailable)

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
	// LeaseLost is called at most once, but for a Regainable lease: there, for each lapse and for the final loss.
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

	bound     context.CancelCauseFunc // see Bind; may be nil
	roundOver chan struct{}           // closed when a round of renewals ends; nil unless somebody waits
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

// Bind has the next loss end ctx through cancel, even if the lease is then regained, and
// returns ctx Clocked. A context that was bound before must have ended.
func (l *Lease) Bind(ctx context.Context, cancel context.CancelCauseFunc) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bound = cancel
	if l.lost != nil {
		cancel(l.lost)
	}
	return l.Clocked(ctx)
}

// Regain waits until a lease that has lapsed is renewed. It fails if the claim is lost for
// good, or if the store fails to renew it.
func (l *Lease) Regain(ctx context.Context) error {
	const rounds = 2 // the first may have been sent too long ago
	for round := 0; ; round++ {
		over, err := l.nextRound()
		if over == nil || round == rounds {
			return err
		}
		select {
		case <-over:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// nextRound returns why the lease is lost, and a channel if the next round of renewals may change that.
func (l *Lease) nextRound() (over <-chan struct{}, err error) {
	l.mu.Lock()
	defer l.unlock(l.lost)
	l.checkClock()
	if l.lost == nil || l.finished {
		return nil, l.lost
	}
	if l.roundOver == nil {
		l.roundOver = make(chan struct{})
	}
	return l.roundOver, fmt.Errorf("%w: %w", outage.ErrUnavailable, l.lost)
}

func (l *Lease) endRound() {
	if l.roundOver != nil {
		close(l.roundOver)
		l.roundOver = nil
	}
}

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
	if l.awaited == 0 {
		defer l.endRound()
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
		if time.Until(l.expires) > 0 {
			l.lost = nil // only a Regainable lease gets here after a lapse
		}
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
		l.lose(ErrLapsed)
	}
	if !l.terms.Regainable {
		l.finish()
	}
}

func (l *Lease) lose(cause error) {
	l.lost = cause
	if l.bound != nil {
		l.bound(cause)
	}
}

func (l *Lease) finish() {
	l.finished = true
	l.endRound()
	l.clock.Cancel(&l.alarm)
}

// unlock tells the holder of a loss that happened under the mutex, outside it.
func (l *Lease) unlock(lostBefore error) {
	lost := l.lost
	l.mu.Unlock()
	if isNew(lost, lostBefore) {
		l.holder.LeaseLost(lost)
	}
}

// unlockInBackground is unlock for goroutines that other leases share: the holder's
// logging and observers must not make those late.
func (l *Lease) unlockInBackground(lostBefore error) {
	defer l.mu.Unlock()
	if isNew(l.lost, lostBefore) {
		go l.holder.LeaseLost(l.lost)
	}
}

func isNew(lost, before error) bool { return lost != nil && !errors.Is(before, lost) }
