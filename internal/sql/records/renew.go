package records

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/lease"
	"github.com/ginonce/ginonce/internal/outage"
)

const (
	renewalBatch = 64
	// keepAlive is how often the reserved connection is checked while no lease needs it.
	keepAlive = 15 * time.Second
)

type renewal struct {
	claim  *claim
	length time.Duration
	result chan<- error
}

// Renew implements record.Claim.
func (c *claim) Renew(length time.Duration, done func(error)) {
	c.hasParts.Store(true)
	go func() {
		result := make(chan error, 1)
		select {
		case c.store.renewals <- renewal{c, length, result}:
			done(<-result)
		case <-c.store.life.Done():
			done(outage.ErrClosed)
		}
	}()
}

// renewer has a connection that it does not give back to the pool.
type renewer struct {
	*Store
	conn *sql.Conn // nil after a failure
}

// renewLeases serves renewals in batches.
func (s *Store) renewLeases(reserved *sql.Conn) {
	r := &renewer{s, reserved}
	defer r.drop()
	for idle := time.Tick(keepAlive); ; {
		select {
		case first := <-s.renewals:
			r.renew(s.gather(first))
		case <-idle: // after a failure, the next renewal tries again
			_, _ = r.use(func(ctx context.Context, conn *sql.Conn) (map[string]bool, error) { return nil, conn.PingContext(ctx) })
		case <-s.life.Done():
			return
		}
	}
}

func (r *renewer) use(op operation[map[string]bool]) (owners map[string]bool, err error) {
	ctx, cancel := context.WithTimeout(r.life, r.Timeout)
	defer cancel()
	if r.conn == nil {
		r.conn, err = bounded(ctx, r.Store, func() (*sql.Conn, error) { return r.db.Conn(ctx) }, func(late *sql.Conn) { _ = late.Close() })
		if err != nil {
			return nil, err
		}
	}
	conn := r.conn
	owners, err = bounded(ctx, r.Store, func() (owners map[string]bool, err error) {
		err = r.retrying(ctx, func() error {
			owners, err = op(ctx, conn)
			return err
		})
		return owners, err
	}, nil)
	if err != nil {
		r.drop()
	}
	return owners, err
}

func (r *renewer) drop() {
	if conn := r.conn; conn != nil {
		r.conn = nil
		go func() { _ = conn.Close() }() // it waits for a statement that hangs
	}
}

// gather takes the renewals that wait beside first.
func (s *Store) gather(first renewal) []renewal {
	batch := []renewal{first}
	for len(batch) < renewalBatch {
		select {
		case next := <-s.renewals:
			batch = append(batch, next)
		default:
			return batch
		}
	}
	return batch
}

// renew extends leases, and then sees whose they still are. It locks no record's row.
func (r *renewer) renew(batch []renewal) {
	var leases, ids []any
	for _, one := range batch {
		leases = append(leases, one.claim.owner, []byte(one.claim.name), millis(one.length+one.claim.record.DoubtRetention))
		ids = append(ids, one.claim.id)
	}
	owners, err := r.use(func(ctx context.Context, conn *sql.Conn) (map[string]bool, error) {
		if r.dialect == SQLite {
			if err := r.writer.Acquire(ctx, 1); err != nil {
				return nil, err
			}
			defer r.writer.Release(1)
		}
		if _, err := conn.ExecContext(ctx, r.q.renew(len(batch)), leases...); err != nil {
			return nil, err
		}
		var owner sql.NullString
		owners := map[string]bool{}
		return owners, each(ctx, conn, r.q.owners(len(batch)), ids, func() { owners[owner.String] = true }, &owner)
	})
	if r.dialect != SQLite || !errors.Is(err, context.DeadlineExceeded) { // there, a long transaction is no failure
		err = r.failure(r.life, err)
	}
	for _, one := range batch {
		if err == nil && !owners[one.claim.record.Owner] {
			one.result <- lease.ErrTaken
		} else {
			one.result <- err
		}
	}
}
