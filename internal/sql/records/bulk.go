package records

import (
	"bytes"
	"context"
	"iter"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// A bulk is the claims of one once.DoBatch. Their rows are like any others, but have one owner, and so
// share the row of its lease. Every statement takes them in the order of their ids, so two bulks cannot deadlock.

// The most that one statement takes, unless a single row is larger.
const (
	maxBulkRows  = 1000
	maxBulkBytes = 1 << 20
)

// bulk is a record.Bulk.
type bulk struct {
	store *Store
	// whole stands for all the claims. It has their lease's row, and the turn of their transaction.
	whole      *claim
	isAdmitted bool
	hasClaims  bool
	endings    []bulkEnding
	renewals   line[bulkRenewal]
}

// bulkClaim is a claim that leaves its renewals and its ending to its bulk.
type bulkClaim struct {
	*claim
	bulk *bulk
}

// NewBulk implements record.BulkBackend.
func (s *Store) NewBulk() record.Bulk { return &bulk{store: s} }

func compareIDs(x, y *claim) int { return bytes.Compare(x.id, y.id) }

// replacing returns a row of replaceColumns.
func (w row) replacing(id []byte, previous int64) []any {
	if w.owner == nil {
		w.owner = []byte{}
	}
	return w.updating(id, previous)
}

// portions yields rows a statement's worth at a time, with the place of the first.
func (s *Store) portions(rows [][]any) iter.Seq2[int, [][]any] {
	limit := maxBulkBytes
	if s.server.maxValue > 0 {
		limit = min(limit, s.server.maxValue/2)
	}
	return func(yield func(int, [][]any) bool) {
		for from, to := 0, 0; from < len(rows); from = to {
			for size := 0; to < len(rows) && to-from < maxBulkRows; to++ {
				if size += sizeOf(rows[to]); size > limit && to > from {
					break
				}
			}
			if !yield(from, rows[from:to]) {
				return
			}
		}
	}
}

func sizeOf(row []any) (size int) {
	for _, value := range row {
		text, _ := value.([]byte)
		size += len(text)
	}
	return size
}

// changedAll runs one of the bulkStatements, and reports whether it has changed a record for each row.
func (s *Store) changedAll(ctx context.Context, q querier, statement string, rows [][]any, more ...any) (bool, error) {
	result, err := q.ExecContext(ctx, statement, append(s.q.bulk.encode(rows), more...)...)
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n == int64(len(rows)), err
}

func idRows(claims []*claim) [][]any {
	rows := make([][]any, len(claims))
	for i, c := range claims {
		rows[i] = []any{c.id}
	}
	return rows
}

// selectIDs runs one of the bulkStatements that give ids.
func (s *Store) selectIDs(ctx context.Context, on terms, statement string, claims []*claim, more ...any) (map[string]bool, error) {
	all := make(map[string]bool, len(claims))
	for _, rows := range s.portions(idRows(claims)) {
		ids, err := call(ctx, s, on, func(ctx context.Context, conn querier) (ids []string, err error) {
			var id string
			err = each(ctx, conn, statement, append(s.q.bulk.encode(rows), more...), func() { ids = append(ids, id) }, &id)
			return ids, err
		})
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			all[id] = true
		}
	}
	return all, nil
}

// ReadAll implements record.BulkBackend.
func (s *Store) ReadAll(ctx context.Context, ids []string) ([]*record.Record, error) {
	claims, records := make([]*claim, len(ids)), make([]*record.Record, len(ids))
	for i, id := range ids {
		claims[i] = &claim{name: id, id: rowID(id)}
	}
	all, err := s.findAll(ctx, terms{}, claims)
	for i, found := range all {
		if found.damage == nil {
			records[i] = found.record
		}
	}
	return records, err
}

// findAll is find for the record of each claim. One that is large, or has saved steps, takes a call of its own.
func (s *Store) findAll(ctx context.Context, on terms, claims []*claim) ([]stored, error) {
	all := make([]stored, len(claims))
	for from, rows := range s.portions(idRows(claims)) {
		seen, err := call(ctx, s, on, func(ctx context.Context, conn querier) (map[string]*snapshot, error) {
			return s.fetchAll(ctx, conn, rows)
		})
		for i := from; i < from+len(rows) && err == nil; i++ {
			if row := seen[string(claims[i].id)]; row == nil || row.whole {
				all[i] = s.decode(claims[i].name, row)
			} else {
				all[i], err = s.find(ctx, claims[i].name, admitted)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// fetchAll returns the rows that exist, by id.
func (s *Store) fetchAll(ctx context.Context, conn querier, rows [][]any) (map[string]*snapshot, error) {
	var id, value string
	var version, ttl, leaseTTL int64
	var saves, size int
	seen := make(map[string]*snapshot, len(rows))
	return seen, each(ctx, conn, s.q.bulk.read, s.q.bulk.encode(rows), func() {
		seen[id] = &snapshot{version: version, ttl: time.Duration(max(ttl, leaseTTL)) * time.Millisecond, value: value, whole: saves == 0 && len(value) >= size}
	}, &id, &version, &saves, &ttl, &leaseTTL, &size, &value)
}
