package records

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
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

func (s *Store) rowOf(name string, r *record.Record) row {
	w := row{kind: kindNotEnded, version: rand.Int64N(1 << 62), ttl: millis(r.TTL), value: []byte(s.Codec.Encode(name, r))}
	if r.State.Ended() {
		w.kind = kindEnded
	} else if !r.State.Listed() {
		w.kind = kindWaiting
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

// snapshot is a record's row and its parts, as one statement saw them.
type snapshot struct {
	version int64
	ttl     time.Duration // the lease's row may extend it
	value   string
	whole   bool // nothing was cut, and no part is missing
}

// part is one row of a record.
type part struct {
	number, saves, size int
	version, ttl        int64
	value               string
}

// fetch runs the statement read or look. It returns nil if there is no row.
func fetch(ctx context.Context, conn querier, statement, name string) (*snapshot, error) {
	var p part
	var parts []part
	id := rowID(name)
	err := each(ctx, conn, statement, []any{id, id}, func() { parts = append(parts, p) }, &p.number, &p.version, &p.saves, &p.ttl, &p.size, &p.value)
	if err != nil {
		return nil, err
	}
	return assemble(parts), nil
}

// assemble returns nil if there are no rows.
func assemble(parts []part) *snapshot {
	if parts == nil {
		return nil
	}
	slices.SortFunc(parts, func(a, b part) int { return cmp.Compare(a.number, b.number) })
	ttl := parts[0].ttl
	if parts[0].number == leasePart {
		parts = parts[1:]
	}
	values := make([]string, len(parts))
	for i, p := range parts {
		values[i] = p.value
	}
	first := parts[0]
	return &snapshot{
		version: first.version, ttl: time.Duration(max(ttl, first.ttl)) * time.Millisecond,
		value: strings.Join(values, ""), whole: len(first.value) >= first.size && len(parts)-1 >= first.saves,
	}
}

// read takes a whole record.
func (s *Store) read(ctx context.Context, conn querier, name string) (stored, error) {
	row, err := fetch(ctx, conn, s.q.read, name)
	return s.decode(name, row), err
}

// look is read for a claim. Of a large record that refuses next, it takes only the start.
func (s *Store) look(ctx context.Context, conn querier, name string, next *record.Record) (stored, error) {
	row, err := fetch(ctx, conn, s.q.look, name)
	if row == nil || row.whole || row.ttl <= 0 {
		return s.decode(name, row), err
	}
	if r := s.Codec.DecodeStart(name, row.value); r != nil {
		if found := s.found(row, r); r.Refuses(next) {
			return found, nil
		}
	}
	return s.read(ctx, conn, name)
}

func (s *Store) decode(name string, row *snapshot) stored {
	if row == nil {
		return stored{}
	}
	if row.ttl <= 0 {
		return stored{exists: true, version: row.version}
	}
	r, err := s.Codec.Decode(name, row.value)
	if err == nil && !row.whole {
		err = fmt.Errorf("%w: some of its steps are missing", record.ErrCorrupt)
	}
	if err != nil {
		return stored{exists: true, version: row.version, record: &record.Record{Version: strconv.FormatInt(row.version, 10), ReadErr: err}, damage: err}
	}
	return s.found(row, r)
}

func (s *Store) found(row *snapshot, r *record.Record) stored {
	r.TTL, r.Version = row.ttl, strconv.FormatInt(row.version, 10)
	if _, alive := s.heldUp.Load(r.Owner); alive && r.Lapsed() {
		r.TTL = r.DoubtRetention + time.Second
	}
	return stored{exists: true, version: row.version, record: r}
}
