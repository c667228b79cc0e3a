package once

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

const (
	maxKeyBytes = 1024
	// maxIDBytes has room for what Job.RecordID puts before a key.
	maxIDBytes = len("job::") + maxJobName + maxKeyBytes
)

// Option configures one call. It keeps no state, so calls may share it.
type Option struct{ apply func(*options) }

// options is what the options of one call have said. Each call refuses those that are not its own.
type options struct {
	record.Work
	step    stepOptions
	job     jobOptions
	timeout *time.Duration // of Define or a step
	delay   *time.Duration // of Start
}

// stepOptions are those that only a step takes.
type stepOptions struct {
	formerly                             *string
	added, independent, readOnly, noUndo bool
	undo                                 *undoOption
}

// defaults are the options before any is set.
var defaults = options{Work: record.NewWork(record.KindFunc)}

func (o *options) set(opts []Option) {
	for _, opt := range opts {
		if opt.apply != nil { // the zero Option sets nothing
			opt.apply(o)
		}
	}
}

// WithLease sets how soon a dead process is noticed. The default is 10 seconds.
// The lease is renewed while the work runs.
func WithLease(d time.Duration) Option { return Option{func(o *options) { o.Lease = d }} }

// WithWait waits up to d for the result of running work, before [ErrInProgress].
func WithWait(d time.Duration) Option { return Option{func(o *options) { o.Wait = d }} }

// WithRetention sets how long a result is kept. After that the key is new again. The default is 24 hours, and 30 days
// for a [Job] that runs once.
func WithRetention(d time.Duration) Option { return Option{func(o *options) { o.Retention = d }} }

// WithDoubtRetention sets how long a record in doubt is kept. The default is 30
// days, because queues retry for weeks.
func WithDoubtRetention(d time.Duration) Option {
	return Option{func(o *options) { o.DoubtRetention = d }}
}

// WithFingerprint ties the key to the work's input. A call with another
// fingerprint, or with none, gets [ErrMismatch]. Only a digest is stored.
func WithFingerprint(input string) Option {
	return Option{func(o *options) { o.Fingerprint = record.Fingerprint(digest.Of("job", input)) }}
}

// WithLabel names the kind of work in events and logs. Use a constant, not the key.
func WithLabel(label string) Option { return Option{func(o *options) { o.Label = label }} }

// WithNote stores a value in the clear, such as an order's number, so that an operator can find
// and understand the record. A job's log lines have it too. A long one is cut at 200 bytes. Only the first 16 notes are kept.
func WithNote(name, value string) Option {
	return Option{func(o *options) { o.AddNote(name, value) }}
}

// Note returns what [WithNote] or idempotency.WithNote gave the work that ctx belongs to, also in a worker, or "".
func Note(ctx context.Context, name string) string { return runner.RunOf(ctx).Note(name) }

// RerunOnFailure runs work, a step or an undo again when it is in doubt. It is for an effect that is safe to repeat,
// or whose loss is worse than a repeat. If only a provider key makes the repeat safe, use [RerunWithin].
func RerunOnFailure() Option { return Option{func(o *options) { o.Reruns = true }} }

// RerunWithin is [RerunOnFailure] for a provider that remembers a [ProviderKey] for d. No rerun starts later than d
// after the first call in doubt began, even after a look-up that finds nothing, and a rerun's context ends then. The
// work then needs an operator, unless its look-up finds it. Take a margin off the provider's figure, for a call that
// is on its way and for your servers' clocks.
func RerunWithin(d time.Duration) Option {
	return Option{func(o *options) { o.Reruns, o.RerunWindow = true, &d }}
}

// ReadOnly says that a step has no effect, as when it checks the stock. It is never in doubt, and any error of its own
// counts as [Retryable] unless it is from [Reject]. Its result is stored like any other, so to ask again later return
// [RetryAfter], not a result that says "pending". It needs no [Undo], [NoUndo] or [Added], and a deploy may remove it.
func ReadOnly() Option { return Option{func(o *options) { o.step.readOnly = true }} }

// InTx runs work or a step in a transaction of a sqlstore, which sqlstore.Tx gives. The function must have no effect
// outside that transaction. Its writes commit with the record if it returns nil. After anything else, a crash too,
// they roll back and a retry runs.
//
// A [Do] or [Step] inside the transaction fails, since it could only commit separately. [Job.Start] and [Wake]
// join the transaction.
func InTx() Option { return Option{func(o *options) { o.InTx = true }} }

// WithIsolation sets the level of the transaction of [InTx].
func WithIsolation(level sql.IsolationLevel) Option {
	return Option{func(o *options) { o.Isolation = int(level) }}
}

// InSteps lets the function of [Do] call [Step]. Every effect of that function must be inside a step. After a failure
// or a crash, a retry runs it from the top, and finished steps return their stored results.
func InSteps() Option { return Option{func(o *options) { o.InSteps = true }} }

// Formerly is an option of a step that was renamed. Records, operators and [ProviderKey] go on knowing the step by
// the given name, so old and new servers can share work. Add the option in the deploy that renames the step, and keep
// it for good. After a second rename, still give the first name.
//
// If work was begun under the new name without this option, only a server without the option can finish it.
func Formerly(name string) Option { return Option{func(o *options) { o.step.formerly = &name }} }

// Added says that a step is new in this deploy, and is not an earlier step under another name. The step may then run
// ahead of steps that an earlier attempt began. In a job that is being undone it does not run, and returns zero and
// nil. Take the option off once all work from before the deploy has ended.
func Added() Option { return Option{func(o *options) { o.step.added = true }} }

// Independent says that no later step depends on whether this one failed, as in a loop of payouts. Its [Retryable]
// failure or [Reject] is then never kept, and each retry runs the step again:
//
//	var unpaid error
//	for _, seller := range sellers {
//		_, err := once.Step(ctx, "pay "+seller, payOut(seller), once.Independent())
//		unpaid = errors.Join(unpaid, err)
//	}
//	return len(sellers), unpaid
//
// If the list can change between retries, read it in a step of its own.
//
// As an option of [Undo], it says that the undos of earlier steps need not wait for this one, while it waits, fails, is
// in doubt or is rejected. The job ends once all have succeeded.
func Independent() Option { return Option{func(o *options) { o.step.independent = true }} }

// configure sets work up, and returns the store's records.
func configure(work *options, store Store, key string, opts []Option) (*runner.Store, error) {
	work.Work = defaults.Work
	work.ID, work.ForgetsRejections = key, true
	work.set(opts)
	work.Seed = work.Fingerprint
	records, err := recordsFor(store, key, maxKeyBytes)
	if err != nil {
		return nil, err
	}
	if work.step != (stepOptions{}) {
		return nil, errors.New("once: ReadOnly, Formerly, Added, Independent, Undo and NoUndo are options of a step")
	}
	if err := cmp.Or(work.refuseThoseOfDefine(), work.refuseDelay(), work.Check(records.Backend)); err != nil {
		return nil, fmt.Errorf("once: %w", err)
	}
	return records, nil
}

var errNilStore = errors.New("once: the store is nil")

func recordsFor(store Store, key string, maxBytes int) (*runner.Store, error) {
	records := runner.Of(store)
	if records == nil {
		return nil, errNilStore
	}
	if key == "" || len(key) > maxBytes {
		return nil, fmt.Errorf("once: the key has %d bytes, want 1 to %d", len(key), maxBytes)
	}
	return records, nil
}
