package once

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
	"github.com/ginonce/ginonce/internal/runner"
)

// State is how far a record's work has come.
type State string

// The states of a record or a step.
const (
	Running State = "running"
	Done    State = "done"
	InDoubt State = "in_doubt"
	// Interrupted is work in steps, or a step, that a retry can resume.
	Interrupted State = "interrupted"
	// Waiting is a [Job] that has had no attempt yet, is delayed or debounced, or has returned [RetryAfter].
	Waiting State = "waiting"
	// Failed is a step that had no effect.
	Failed State = "failed"
	// Aborted is a job that was given up, and is undone.
	Aborted State = "aborted"
	// Unreadable is a record in [ListInDoubt] that is damaged, does not open, or is of a later release.
	Unreadable State = "unreadable"
)

// Record describes the record of a function, a job or a guarded request.
type Record struct {
	// Key is the key of [Do], a [Job.RecordID], or the id from a refusal, a log line or idempotency.ID.
	Key   string `json:"key"`
	State State  `json:"state"`
	// HTTP tells a request's record, which idempotency.Settle settles, from any other.
	HTTP bool `json:"http"`
	// Started is when the first attempt began, by its host's clock.
	Started time.Time `json:"started"`
	// Age is the time since Started.
	Age      time.Duration `json:"age_ns"`
	Attempts int           `json:"attempts"`
	// Host made the latest attempt.
	Host string `json:"host"`
	// Failure is the first reason for doubt, the latest failure of a [Job] that has not ended, or why the record is [Unreadable].
	Failure string `json:"failure,omitempty"`
	// Expires is when the store will drop the record, after which the work can run again.
	Expires time.Time `json:"expires"`
	// Label is a guard's scope, a job's name, or what [WithLabel] gave.
	Label string `json:"label"`
	// Notes are what [WithNote] or idempotency.WithNote gave.
	Notes map[string]string `json:"notes,omitempty"`
	// ProviderKey is what [ProviderKey] gave the latest attempt, outside its steps.
	ProviderKey string `json:"provider_key"`
	// Steps are in the order in which they were first stored.
	Steps []StepRecord `json:"steps,omitempty"`
	// Due is when workers will next try a [Job] that has not ended and is not running.
	Due time.Time `json:"due,omitzero"`
	// History is what has happened to a [Job], and what operators have decided, in order of time. Past 64 entries it
	// keeps the first 16 and the last. Of earlier inputs or runs it has the last 10 endings and decisions.
	History []HistoryEntry `json:"history,omitempty"`
}

// HistoryEntry is one event of a [Record], or several that were alike while its job got no further.
type HistoryEntry struct {
	// Event is one of these words.
	//   - Of the job: accepted, replaced, failed, died, waiting, woken, aborting, done, aborted, withdrawn.
	//   - Of a step's or an undo's call: step_running, step_done, step_rejected, step_failed, step_waiting, step_in_doubt.
	//   - Decisions: cancelled, settled, step_settled, step_forgotten, tried_now.
	//   - In place of entries that were dropped: omitted.
	Event string `json:"event"`
	// At is when it happened or the call began. Until is when the call ended, or when it last happened again.
	At    time.Time `json:"at"`
	Until time.Time `json:"until,omitzero"`
	// Repeats is how often it happened again, or how many entries are omitted.
	Repeats int    `json:"repeats,omitempty"`
	Step    string `json:"step,omitempty"`
	// Text is a failure, a cause or a decision's reason, cut at 400 bytes.
	Text string `json:"text,omitempty"`
	// By is who decided in the console.
	By string `json:"by,omitempty"`
}

// StepRecord describes one step of a [Record].
type StepRecord struct {
	Name        string `json:"name"`
	State       State  `json:"state"`
	ProviderKey string `json:"provider_key"`
	// Failure is the text of its error, if it returned one.
	Failure string `json:"failure,omitempty"`
}

// Inspect describes the record under key, or returns [ErrNotFound].
func Inspect(ctx context.Context, store Store, key string) (Record, error) {
	records, err := recordsFor(store, key, maxIDBytes)
	if err != nil {
		return Record{}, err
	}
	found, err := operator.On(records).Find(ctx, key)
	if err != nil {
		return Record{}, err
	}
	return describe(key, found), nil
}

// ListInDoubt returns the records that need a person, oldest first. On Redis it scans the
// keys of every primary a page at a time, so its cost grows with Redis's contents.
func ListInDoubt(ctx context.Context, store Store) ([]Record, error) {
	records := runner.Of(store)
	if records == nil {
		return nil, errNilStore
	}
	entries, err := operator.On(records).InDoubt(ctx)
	list := make([]Record, len(entries))
	for i, entry := range entries {
		list[i] = describe(entry.ID, entry.Record)
	}
	return list, err
}

// Settle gives work that is in doubt or interrupted its result, which later calls of [Do] return. It
// fails with [ErrInProgress], [ErrSettled] or [ErrNotFound] for any other record. It also ends a
// [Job] as done, which is the way out for one that can neither finish nor be cancelled. It refuses a job that is being
// undone, and one that runs again and has input that no run has tried.
//
// The result is kept for the work's retention, or for as long as the doubt would have been. One that the work's
// type could not read is refused, by the type that the work had when it last ran. If a later call of Do still
// cannot read it, the failure is logged, and Settle takes another result. Give that one the work's own type:
// an operator's result is replaced only if T cannot read it.
func Settle[T any](ctx context.Context, store Store, key string, result T) error {
	records, err := recordsFor(store, key, maxIDBytes)
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(&result)
	if err != nil {
		return fmt.Errorf("once: %w", err)
	}
	return operator.On(records).SettleAs(ctx, key, string(encoded), operator.ResultType{Shape: shapeOf[T](), Reads: reads[T]})
}

func reads[T any](result string) bool {
	_, err := decode[T](result)
	return err == nil
}

// logUnreadable asks for a correction if err, which a replay gave, is about a result that an operator has given.
func logUnreadable(ctx context.Context, records *runner.Store, work *record.Work, err error) {
	if !errors.Is(err, ErrResultUnreadable) {
		return
	}
	if found, _ := records.Read(ctx, work.ID); found != nil && found.Returns.Given { // after an outage, the next replay logs
		records.Log(report.Each, slog.LevelError, "an operator's result cannot be read; settle it again", "id", work.ID, "label", work.Label, "error", err)
	}
}

// SettleStep gives its result to a step of unfinished work, as when the step is in doubt and has
// happened. A retry then resumes after it. It fails as [Settle] does, but until the work has ended it
// corrects an operator's result, and one that a retry could not read. Later steps may have used the first.
func SettleStep[T any](ctx context.Context, store Store, key, step string, result T) error {
	records, err := recordsFor(store, key, maxIDBytes)
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(&result)
	if err != nil {
		return fmt.Errorf("once: %w", err)
	}
	return operator.On(records).SettleStep(ctx, key, step, string(encoded))
}

// ForgetStep says that a step of unfinished work has not happened. A retry then runs it, under the same provider
// key unless it was rejected. It does so even if the work has gone on from the step's failure, so first undo any
// fall-back. In a job that is being undone the step does not run, and returns zero and nil.
//
// It fails as [Settle] does, and for a step whose undo has begun.
func ForgetStep(ctx context.Context, store Store, key, step string) error {
	records, err := recordsFor(store, key, maxIDBytes)
	if err != nil {
		return err
	}
	return operator.On(records).SettleStep(ctx, key, step, "")
}

// Forget deletes the record under key, if there is one, so that the work can run again. It keeps its provider keys,
// unless it was rejected or is an aborted job. Forget leaves a running record alone, with [ErrInProgress].
// It fails for a [Job] that has not ended, and for a record of a later release or under a secret that it cannot open.
func Forget(ctx context.Context, store Store, key string) error {
	records, err := recordsFor(store, key, maxIDBytes)
	if err != nil {
		return err
	}
	return operator.On(records).Forget(ctx, key)
}

func describe(key string, r *record.Record) Record {
	if r.Unreadable() {
		return Record{Key: key, State: Unreadable, Failure: r.Cause()}
	}
	described := Record{
		Key: key, State: State(r.Status()), HTTP: r.Kind == record.KindHTTP, Started: r.Started, Age: time.Since(r.Started),
		Attempts: r.Attempts, Host: r.Host, Failure: r.Cause(), Expires: time.Now().Add(r.TTL), Label: r.Label, ProviderKey: r.Provider.Key(key),
		Notes: r.NotesByName(),
	}
	if r.HasOpenJob() {
		described.Failure = r.LatestCause()
	}
	if r.HasOpenJob() && !r.InProgress() {
		described.Due = time.Now().Add(r.DueIn())
	}
	for _, e := range r.Story() {
		described.History = append(described.History, HistoryEntry{e.Event.String(), e.At, e.Until, e.Repeats, e.Step, e.Text, e.By})
	}
	for _, step := range r.Steps {
		described.Steps = append(described.Steps, StepRecord{
			Name: step.Name, State: State(r.StatusOf(step)), ProviderKey: r.Provider.StepKey(key, step), Failure: step.Failure(),
		})
	}
	return described
}
