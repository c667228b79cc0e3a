package once

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// State is how far a record's work has come.
type State string

// The states of a record.
const (
	Running State = "running"
	Done    State = "done"
	InDoubt State = "in_doubt"
	// Unreadable is a damaged record, or one of a later release, in [ListInDoubt].
	Unreadable State = "unreadable"
)

// Record describes the record of a job or of a guarded request.
type Record struct {
	// Key is a job's key, or the id from a refusal, a log line or idempotency.ID.
	Key   string `json:"key"`
	State State  `json:"state"`
	// HTTP tells a request's record, which idempotency.Settle settles, from a job's.
	HTTP bool `json:"http"`
	// Started is when the first attempt began, by its host's clock.
	Started time.Time `json:"started"`
	// Age is the time since Started.
	Age      time.Duration `json:"age_ns"`
	Attempts int           `json:"attempts"`
	// Host made the latest attempt.
	Host string `json:"host"`
	// Failure is the first reason for doubt.
	Failure string `json:"failure,omitempty"`
	// Expires is when the store will drop the record, after which the work can run again.
	Expires time.Time `json:"expires"`
}

// Inspect describes the record under key, or returns [ErrNotFound].
func Inspect(ctx context.Context, store Store, key string) (Record, error) {
	records, err := recordsFor(store, key)
	if err != nil {
		return Record{}, err
	}
	found, err := records.Find(ctx, key)
	if err != nil {
		return Record{}, err
	}
	return describe(key, found), nil
}

// ListInDoubt returns the records that need a person, oldest first. On Redis it scans the
// keys of every primary a page at a time, so its cost grows with Redis's contents.
func ListInDoubt(ctx context.Context, store Store) ([]Record, error) {
	records := record.Of(store)
	if records == nil {
		return nil, errNilStore
	}
	doubts, err := records.Doubts(ctx)
	if err != nil {
		return nil, err
	}
	list := make([]Record, 0, len(doubts))
	for key, found := range doubts {
		list = append(list, describe(key, found))
	}
	slices.SortFunc(list, func(a, b Record) int {
		return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.Key, b.Key))
	})
	return list, nil
}

// Settle gives a job in doubt its result, which later calls of [Do] return. It
// fails with [ErrInProgress], [ErrSettled] or [ErrNotFound] for any other record.
func Settle[T any](ctx context.Context, store Store, key string, result T) error {
	records, err := recordsFor(store, key)
	if err != nil {
		return err
	}
	payload, err := json.Marshal(result)
	if err != nil {
		return fmt.Errorf("once: %w", err)
	}
	return records.Settle(ctx, key, record.KindJob, string(payload))
}

// Forget deletes the record under key, if there is one, so that the work can run
// again. It leaves a running record alone, with [ErrInProgress].
func Forget(ctx context.Context, store Store, key string) error {
	records, err := recordsFor(store, key)
	if err != nil {
		return err
	}
	return records.Forget(ctx, key)
}

func describe(key string, r *record.Record) Record {
	if r == nil {
		return Record{Key: key, State: Unreadable}
	}
	state := Done
	if r.Doubtful() {
		state = InDoubt
	} else if r.State == record.Running {
		state = Running
	}
	return Record{
		Key: key, State: state, HTTP: r.Kind == record.KindHTTP, Started: r.Started, Age: time.Since(r.Started),
		Attempts: r.Attempts, Host: r.Host, Failure: r.Cause(), Expires: time.Now().Add(r.TTL),
	}
}
