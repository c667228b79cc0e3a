package records

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/wait"
)

func rowID(name string) []byte { return new(sha256.Sum256([]byte(name)))[:] }

// row is a record as the table has it.
type row struct {
	kind    int64
	owner   any // NULL unless it is running
	version int64
	ttl     int64
	value   []byte
}

func rowOf(r *record.Record) row {
	w := row{kind: kindUnfinished, version: rand.Int64N(1 << 62), ttl: millis(r.TTL), value: []byte(format.Encode(r))}
	if r.State.Finished() {
		w.kind = kindFinished
	}
	if r.State == record.Running {
		w.owner = []byte(r.Owner)
	}
	return w
}

// updating returns the arguments of a statement that sets a row where the further ones say.
func (w row) updating(where ...any) []any {
	return append([]any{w.kind, w.owner, w.version, w.ttl, w.value}, where...)
}

func (w row) inserting(name string) []any {
	return []any{rowID(name), w.kind, []byte(name), w.owner, w.version, w.ttl, w.value}
}

// millis rounds up, so that nothing ends early.
func millis(d time.Duration) int64 { return max(d-1, 0).Milliseconds() + 1 }

// stored is what a read has found. An expired row has a version and no record.
type stored struct {
	exists  bool
	version int64
	record  *record.Record
	damage  error
}

// read takes a record and its parts from one snapshot.
func (s *Store) read(ctx context.Context, conn querier, name string) (found stored, err error) {
	type part struct {
		number, saves int
		version, ttl  int64
		value         string
	}
	var p part
	var parts []part
	id := rowID(name)
	err = each(ctx, conn, s.q.read, []any{id, id}, func() { parts = append(parts, p) }, &p.number, &p.version, &p.saves, &p.ttl, &p.value)
	if err != nil || parts == nil {
		return found, err
	}
	slices.SortFunc(parts, func(a, b part) int { return cmp.Compare(a.number, b.number) })
	ttl := parts[0].ttl
	if parts[0].number == leasePart {
		parts = parts[1:]
	}
	ttl, found = max(ttl, parts[0].ttl), stored{exists: true, version: parts[0].version}
	if ttl <= 0 {
		return found, nil
	}
	var value strings.Builder
	for _, p := range parts {
		value.WriteString(p.value)
	}
	r, err := format.Decode(value.String())
	if err == nil && len(parts)-1 < parts[0].saves {
		err = fmt.Errorf("%w: some of its steps are missing", record.ErrCorrupt)
	}
	if err != nil {
		r, found.damage = &record.Record{}, err
	} else {
		r.TTL = time.Duration(ttl) * time.Millisecond
	}
	if _, open := s.openTxs.Load(r.Owner); open && r.Lapsed() { // it is the one to hold up its renewals
		r.TTL = r.DoubtRetention + time.Second
	}
	r.Version, found.record = strconv.FormatInt(found.version, 10), r
	return found, nil
}

func (s *Store) find(ctx context.Context, name string) (stored, error) {
	return call(ctx, s, false, func(ctx context.Context, conn *sql.Conn) (stored, error) { return s.read(ctx, conn, name) })
}

// Check implements record.Backend.
func (*Store) Check() error { return nil }

// Queue implements record.Backend. Waiters poll for work that runs in another process.
func (s *Store) Queue(id string) (*wait.Queues, string) { return s.queues, id }

// Read implements record.Backend.
func (s *Store) Read(ctx context.Context, id string) (*record.Record, error) {
	if s.life.Err() != nil {
		return nil, outage.ErrClosed
	}
	found, err := s.find(ctx, id)
	if err == nil && found.record == nil {
		return nil, record.ErrNotFound
	}
	return found.record, cmp.Or(err, found.damage)
}

// List implements record.Backend.
func (s *Store) List(ctx context.Context, visit func(id string) error) error {
	names, err := call(ctx, s, false, func(ctx context.Context, conn *sql.Conn) (names []string, err error) {
		var name string
		err = each(ctx, conn, s.q.list, nil, func() { names = append(names, name) }, &name)
		return names, err
	})
	for i := 0; i < len(names) && err == nil; i++ {
		err = visit(names[i])
	}
	return err
}

// unchanged reports whether found is still previous. A renewal that comes between this and the write
// is too late to count: its owner has seen by its own clock that the lease is lost.
func unchanged(found stored, previous *record.Record) bool {
	if previous == nil {
		return found.record == nil
	}
	return found.record != nil && found.record.Version == previous.Version && !found.record.InProgress()
}

// Swap implements record.Backend.
func (s *Store) Swap(ctx context.Context, id string, previous, next *record.Record) (swapped bool, err error) {
	found, err := s.find(ctx, id)
	if err != nil || !unchanged(found, previous) {
		return false, err
	}
	return s.replaceFound(ctx, id, found, next)
}

func (s *Store) replaceFound(ctx context.Context, name string, found stored, next *record.Record) (bool, error) {
	return s.write(ctx, func(ctx context.Context, conn *sql.Conn) (bool, error) {
		return s.replace(ctx, conn, name, found.version, next)
	})
}

func (s *Store) replace(ctx context.Context, conn querier, name string, version int64, next *record.Record) (bool, error) {
	if next == nil {
		return changed(ctx, conn, s.q.swapAway, rowID(name), version)
	}
	return changed(ctx, conn, s.q.swap, rowOf(next).updating(rowID(name), version)...)
}

// Claim implements record.Backend.
func (s *Store) Claim(ctx context.Context, id string, previous, next *record.Record) (record.Claim, *record.Record, error) {
	if s.life.Err() != nil {
		return nil, nil, outage.ErrClosed
	}
	w := rowOf(next)
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	c := &claim{store: s, name: id, id: rowID(id), owner: []byte(next.Owner), record: next, version: w.version, room: maxAppended - len(w.value)}
	var found stored
	// Elsewhere an insert waits for the row's lock, so a look comes first.
	for look := previous != nil || s.dialect != PostgreSQL; ; look = true {
		var err error
		if look {
			found, err = s.find(ctx, id)
			if found.record != nil && found.record.Owner == next.Owner { // a driver has resent it, after a lost reply
				return c, nil, nil
			}
			if err != nil || !unchanged(found, previous) {
				return nil, found.record, cmp.Or(err, found.damage)
			}
		}
		won, err := c.take(ctx, w, look, found, previous)
		switch {
		case won:
			return c, nil, nil
		case err == nil:
		case errors.Is(err, errTimeout) && previous != nil && previous.Lapsed(): // its owner has a transaction open after all
			return nil, previous, record.ErrInProgress
		case !look && !errors.Is(err, errTimeout): // replays go on while the database takes no writes
			if found, _ := s.find(ctx, id); found.record != nil && found.record.Owner != next.Owner {
				return nil, found.record, found.damage
			}
			return nil, nil, err
		default:
			return nil, nil, err
		}
	}
}
