package records

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/pool"
)

// rowOf gives each row a new version. Without a record it gives what a deletion needs.
func (s *Store) rowOf(name string, r *record.Record) dialect.Row {
	row := dialect.Row{ID: dialect.ID(name), Name: name, Version: rand.Int64N(1 << 62)}
	if r == nil {
		return row
	}
	row.TTL, row.Value = r.TTL, []byte(s.Codec.Encode(name, r))
	if r.State.Ended() {
		row.Kind = dialect.Ended
	} else if !r.State.Listed() {
		row.Kind = dialect.Waiting
	}
	if r.State == record.Running {
		row.Owner = []byte(r.Owner)
	}
	return row
}

// stored is what a read has found. An expired row has a version and no record.
type stored struct {
	exists  bool
	version int64
	record  *record.Record
	damage  error
}

// asStored returns the row of a record that this store has read, or of none.
func asStored(r *record.Record) stored {
	if r == nil {
		return stored{}
	}
	version, _ := strconv.ParseInt(r.Version, 10, 64) // decode has written it
	return stored{exists: true, version: version, record: r}
}

// unchanged reports whether found is still previous. A renewal that comes between this and the write
// is too late to count: its owner has seen by its own clock that the lease is lost.
func unchanged(found stored, previous *record.Record) bool {
	if previous == nil {
		return found.record == nil
	}
	return found.record != nil && found.record.Version == previous.Version && !found.record.InProgress()
}

// find reads a whole record.
func (s *Store) find(ctx context.Context, terms pool.Terms, name string) (stored, error) {
	lookup := dialect.Lookup{ID: dialect.ID(name), Whole: true}
	r := s.reads.do(ctx, terms, lookup)
	if r.shared && isPartial(r.value) {
		r = s.reads.alone(ctx, terms, lookup)
	}
	return s.decode(name, r.value), r.err
}

// findIn is find inside a transaction.
func (s *Store) findIn(tx dialect.DB, name string) (stored, error) {
	row, err := only(s.dialect.Read(tx, []dialect.Lookup{{ID: dialect.ID(name), Whole: true}}))
	return s.decode(name, row), err
}

// look is find for a claim. Of a large record that refuses next, it takes only the start.
func (s *Store) look(ctx context.Context, terms pool.Terms, reads *gathered[dialect.Lookup, *dialect.Snapshot], name string, next *record.Record) (stored, error) {
	id := dialect.ID(name)
	r := reads.do(ctx, terms, dialect.Lookup{ID: id})
	if isPartial(r.value) {
		if start := s.Codec.DecodeStart(name, r.value.Value); start != nil {
			if found := s.found(r.value, start); start.Refuses(next) {
				return found, nil
			}
		}
		r = s.reads.alone(ctx, terms, dialect.Lookup{ID: id, Whole: true})
	}
	return s.decode(name, r.value), r.err
}

func isPartial(row *dialect.Snapshot) bool { return row != nil && !row.Whole && row.TTL > 0 }

func (s *Store) decode(name string, row *dialect.Snapshot) stored {
	if row == nil {
		return stored{}
	}
	if row.TTL <= 0 {
		return stored{exists: true, version: row.Version}
	}
	r, err := s.Codec.Decode(name, row.Value)
	if err == nil && !row.Whole {
		err = fmt.Errorf("%w: some of its steps are missing", record.ErrCorrupt)
	}
	if err != nil {
		return stored{exists: true, version: row.Version, record: &record.Record{Version: strconv.FormatInt(row.Version, 10), ReadErr: err}, damage: err}
	}
	return s.found(row, r)
}

func (s *Store) found(row *dialect.Snapshot, r *record.Record) stored {
	r.TTL, r.Version = row.TTL, strconv.FormatInt(row.Version, 10)
	if _, alive := s.heldUp.Load(r.Owner); alive && r.Lapsed() {
		r.TTL = r.DoubtRetention + time.Second
	}
	return stored{exists: true, version: row.Version, record: r}
}
