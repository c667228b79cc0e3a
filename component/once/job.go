package once

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

const (
	defaultWorkers = 64
	maxJobName     = 100
)

// Job is work in steps that ends done or undone, on any server, though its caller never comes back.
// Its name and input are stored before its first step. It is safe for concurrent use.
type Job[In, Out any] struct {
	record runner.JobType
	run    func(context.Context, In) (Out, error)
}

// AnyJob is a *[Job] of any types.
type AnyJob interface{ jobType() *runner.JobType }

func (j *Job[In, Out]) jobType() *runner.JobType {
	if j == nil {
		return nil
	}
	return &j.record
}

// Define returns a job. Every effect of run must be inside a [Step], since each attempt calls run from the top. After
// an error, a panic or a crash the job is tried again, after waits that double from a second to ten minutes. To give
// the job up, run returns [Abort]. Its context has none of the caller's values, except for tracing.
//
// Every attempt gets the stored input, as if it had passed through encoding/json. Fields that are zero are not stored,
// unless the input would then read back otherwise. So adding a field to In causes no mismatch. If In cannot hold the
// stored input, the attempt fails; it never runs on zero values instead. During a deploy, an old server thus leaves
// jobs that set a new field to the new servers. Input and result may have 1 MiB of JSON each.
//
// A job never expires before it ends. Its input and its steps' results are then erased, and its ending is kept.
//
// The name has up to 100 bytes, and no colon. The options are [WithWorkers], [WithLease], [WithRetention], which is
// 30 days here, [WithWait], [WithLabel] and [WithNote]. Define panics for any other option, for a bad name, and for a
// type that JSON cannot carry.
func Define[In, Out any](name string, run func(context.Context, In) (Out, error), opts ...Option) *Job[In, Out] {
	work := options{Work: record.NewWork(record.KindFunc), workers: defaultWorkers}
	work.Job, work.Label, work.InSteps, work.Retention = name, name, true, record.JobRetention
	work.set(opts)
	work.Shape = shapeOf[Out]()
	in, out := problemsOf[In](), problemsOf[Out]()
	invalid := cmp.Or(checkJobOptions(&work), forInput(cmp.Or(in.silent, in.loud)), out.silent, out.loud)
	switch {
	case name == "" || len(name) > maxJobName:
		invalid = fmt.Errorf("the name has %d bytes, want 1 to %d", len(name), maxJobName)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return r == ':' || unicode.IsControl(r) }):
		invalid = errors.New("the name has a colon or a control character, or is not UTF-8")
	case run == nil:
		invalid = errors.New("its function is nil")
	case work.workers < 1:
		invalid = fmt.Errorf("WithWorkers: %d is not positive", work.workers)
	case work.Fingerprint != "":
		invalid = errors.New("WithFingerprint is an option of Do and Start")
	}
	if invalid != nil {
		panic(fmt.Sprintf("once: Define %.120q: %v", name, invalid))
	}
	runner.NoteJobName(name)
	j := &Job[In, Out]{run: run}
	j.record = runner.JobType{Work: work.Work, Slots: make(chan struct{}, work.workers), Run: j.runStored}
	return j
}

func (j *Job[In, Out]) runStored(ctx context.Context, stored string) (string, error) {
	in, err := decodeInput[In](stored)
	if err != nil {
		return "", err
	}
	return j.runDecoded(ctx, in)
}

func (j *Job[In, Out]) runDecoded(ctx context.Context, in In) (string, error) {
	out, err := j.run(ctx, in)
	if err != nil {
		return "", record.Usable(err)
	}
	result, _ := encode(out) // the job is done all the same, and its callers get ErrResultUnreadable
	return result, nil
}

// knowing returns the job for one attempt of a caller's, whose input need not be decoded again if it is the stored one.
func (j *Job[In, Out]) knowing(given input[In]) *runner.JobType {
	job := j.record
	job.Run = func(ctx context.Context, stored string) (string, error) {
		if stored == given.text {
			return j.runDecoded(ctx, given.decoded)
		}
		return j.runStored(ctx, stored)
	}
	return &job
}

func checkJobOptions(w *options) error {
	if w.InTx || w.Isolation != 0 || w.Reruns || w.step != (stepOptions{}) {
		return errors.New("InTx, WithIsolation, RerunOnFailure, Undo and their like are options of a job's steps")
	}
	if w.DoubtRetention != record.DefaultDoubtRetention {
		return errors.New("WithDoubtRetention: a job never expires before it has ended")
	}
	return nil
}

// RecordID returns "job:<name>:<key>", by which [Inspect], [Cancel] and the rest know the job.
func (j *Job[In, Out]) RecordID(key string) string { return record.JobID(j.record.Work.Job, key) }

// Do stores the job unless it is there, and runs it here and now, whatever its back-off. If that fails or the process
// dies, the workers go on. So once the job is stored, its error matches [ErrInProgress] as well as the cause. A job
// that has ended gives its result, or an error that matches [ErrAborted] and the cause. After [ErrUnavailable] alone
// the job may be stored or not, so repeat the call.
//
// The input is the key's fingerprint, unless [WithFingerprint] gives another. Other input under the same key gets
// [ErrMismatch], with one exception. If the job returned [Abort], and every finished step had [Undo] or [NoUndo],
// other input starts afresh under new provider keys. A key takes up to 100 inputs in this way, and an input that was
// aborted stays aborted.
func (j *Job[In, Out]) Do(ctx context.Context, store Store, key string, in In, opts ...Option) (out Out, err error) {
	called := time.Now()
	records, work, input, err := j.configure(store, key, in, opts)
	if err != nil {
		return out, err
	}
	e := event.Event{Kind: event.KindJob, Outcome: "failed", Label: work.Label} // if the job panics, too
	ctx, span := records.Start(ctx, event.KindJob, work.Label)
	defer func() {
		e.Duration = time.Since(called)
		span.End(e)
	}()
	result, ran, err := records.DoJob(ctx, work, j.knowing(input), input.text)
	switch e.Outcome = runner.JobOutcome(err, ran); {
	case errors.Is(err, runner.ErrInTransaction) && !ran:
		return out, fmt.Errorf("once: the job was not stored: %w; use Start", err)
	case err != nil:
		return out, err
	}
	out, err = decode[Out](result)
	logUnreadable(ctx, records, work, err)
	return out, err
}

// Start stores the job for [Work]. Nil means that it is stored as durably as any record, and is never taken back; a
// repeat returns nil too, and changes nothing. After [ErrUnavailable] it may be stored or not, so repeat the call.
// Inside [InTx] work or an InTx step, that transaction stores it. The key is as for [Job.Do].
func (j *Job[In, Out]) Start(ctx context.Context, store Store, key string, in In, opts ...Option) error {
	records, work, input, err := j.configure(store, key, in, opts)
	if err != nil {
		return err
	}
	if err := records.StartJob(ctx, work, input.text); err != nil {
		return fmt.Errorf("once: the job %q: %w", work.Job, err)
	}
	return nil
}

// Run runs the job on the record of a request whose guard has InSteps. ctx may be the Gin context. Call it once, in a
// request that has no other steps. A check that could differ on a retry belongs in a step of the job. The errors are
// those of [Job.Do].
//
// If the client never returns, a worker ends the job. While a worker has the job, a retry gets 409. Afterwards a
// retry runs the handler, and Run gives it the stored ending.
//
// The request's answer must agree with the job. A success needs the job to be done. A 4xx needs it to be aborted, or
// to have had no effect so far, in which case the job is withdrawn. Any other success or 4xx becomes 500
// outcome_unknown, and the job goes on. To answer 202, use [Job.Start].
//
// After a 4xx for a job that is wholly undone, the key is like that of any rejected request. A corrected request runs
// afresh, and with WithKey so does the same request.
//
// A request that the guard lets pass gets a job of its own.
func (j *Job[In, Out]) Run(ctx context.Context, in In) (out Out, err error) {
	input, err := encodeInput(in)
	if err != nil {
		return out, fmt.Errorf("once: the job %q: %w", j.record.Work.Job, err)
	}
	result, err := runner.RunJob(ctx, j.knowing(input), input.text)
	if unrecorded, ok := errors.AsType[runner.Unrecorded](err); ok {
		return j.Do(runner.RunOf(ctx).Within(ctx), unrecorded.Store, rand.Text(), in)
	}
	if err != nil {
		return out, err
	}
	return decode[Out](result)
}

func (j *Job[In, Out]) configure(store Store, key string, in In, opts []Option) (records *runner.Store, work *record.Work, given input[In], err error) {
	if records, err = recordsFor(store, key, maxKeyBytes); err != nil {
		return nil, nil, given, err
	}
	o := &options{Work: j.record.Work, workers: cap(j.record.Slots)}
	work = &o.Work
	work.ID, work.Notes = j.RecordID(key), work.Notes[:len(work.Notes):len(work.Notes)]
	o.set(opts)
	given, err = encodeInput(in)
	if o.workers != cap(j.record.Slots) {
		err = errors.New("WithWorkers is an option of Define")
	}
	if err = cmp.Or(err, checkJobOptions(o), records.CheckJobs(work)); err != nil {
		return nil, nil, given, fmt.Errorf("once: the job %q: %w", work.Job, err)
	}
	if work.Fingerprint == "" {
		work.Fingerprint = fingerprintOf(given.text)
	}
	work.Seed = work.Fingerprint
	return records, work, given, nil
}

// Work runs the due jobs of the given names, and leaves others alone. Every server may run it. A started job begins
// within a second, and a dead server's within its lease and two seconds. Work outlives panics and outages.
//
// When ctx ends, steps that are running get 30 seconds to finish and no other starts. Their jobs are then due
// at once for another server, and Work returns nil. It returns an error if the store is closed, or cannot keep jobs.
//
// Wait for Work to return before you close the store.
func Work(ctx context.Context, store Store, jobs ...AnyJob) error {
	records := runner.Of(store)
	if records == nil {
		return errNilStore
	}
	types := make([]*runner.JobType, len(jobs))
	for i, job := range jobs {
		if job == nil || job.jobType() == nil {
			return errors.New("once: Work: a job is nil")
		}
		types[i] = job.jobType()
	}
	if len(types) == 0 {
		return errors.New("once: Work: it has no jobs")
	}
	if err := records.Work(ctx, types); err != nil {
		return fmt.Errorf("once: Work: %w", err)
	}
	return nil
}

// WithWorkers is an option of [Define]: how many of its jobs [Work] runs at a time in one process. The default is 64.
// On SQL, the workers' [InTx] steps share half of the pool's transactions, so that a backlog leaves room for
// requests.
func WithWorkers(n int) Option { return Option{func(o *options) { o.workers = n }} }
