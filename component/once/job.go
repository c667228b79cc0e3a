package once

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/worker"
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

// Define returns a job, which [Work] must be given. Each attempt calls run from the top, so every effect that is not
// safe to repeat must be inside a [Step]. After an error, a panic or a crash the job is tried again, after waits that
// double from a second to ten minutes. To give the job up, run returns [Abort]. Its context has none of the caller's
// values, except for tracing.
//
// Every attempt gets the stored input, as if it had passed through encoding/json. Fields that are zero are not stored,
// unless the input would then read back otherwise. So adding a field to In causes no mismatch. If In cannot hold the
// stored input, the attempt fails; it never runs on zero values instead. During a deploy, an old server thus leaves
// jobs that set a new field to the new servers. Input and result may have 1 MiB of JSON each.
//
// A job never expires before it ends. Its input and its steps' results are then erased, and its ending is kept.
//
// The name has up to 100 bytes, and no colon. The options are [WithWorkers], [WithTimeout], [WithLease], [WithWait],
// [WithLabel], [WithNote] and [WithRetention], which is 30 days here. With [Unique], [Latest] or [Debounce] a key's job
// runs again. Define panics for any other option, for a bad name, and for a type that JSON cannot carry.
func Define[In, Out any](name string, run func(context.Context, In) (Out, error), opts ...Option) *Job[In, Out] {
	jobType, invalid := declareJob(name, opts)
	in, out := problemsOf[In](), problemsOf[Out]()
	if run == nil {
		invalid = errors.New("its function is nil")
	}
	if invalid = cmp.Or(invalid, forInput(cmp.Or(in.silent, in.loud)), out.silent, out.loud); invalid != nil {
		panic(fmt.Sprintf("once: Define %.120q: %v", name, invalid))
	}
	runner.NoteJobName(name)
	j := &Job[In, Out]{run: run, record: jobType}
	j.record.Work.Shape, j.record.Run = shapeOf[Out](), j.runStored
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

// RecordID returns "job:<name>:<key>", by which [Inspect], [Cancel] and the rest know the job.
func (j *Job[In, Out]) RecordID(key string) string { return record.JobID(j.record.Work.Job, key) }

// Do stores the job unless it is there, and runs it here and now, in spite of a back-off or a [RetryAfter]. If that
// fails, waits or dies, the workers go on. So once the job is stored, its error matches [ErrInProgress] as well as the
// cause. A job that has ended gives its result, or an error that matches [ErrAborted] and the cause. After
// [ErrUnavailable] alone the job may be stored or not, so repeat the call. To ask only, use [Job.Result].
//
// The end of ctx cancels the running step, which may leave it in doubt. In a handler, use [context.WithoutCancel].
//
// The input is the key's fingerprint, unless [WithFingerprint] gives another. Other input under the same key gets
// [ErrMismatch], with one exception. If the job returned [Abort], and every finished step had [Undo] or [NoUndo],
// other input starts afresh under new provider keys. A key takes up to 100 inputs in this way, and an input that was
// aborted stays aborted.
func (j *Job[In, Out]) Do(ctx context.Context, store Store, key string, in In, opts ...Option) (out Out, err error) {
	called := time.Now()
	records, o, input, err := j.configure(store, key, in, opts)
	if err != nil {
		return out, err
	}
	if err := cmp.Or(o.refuseDelay(), j.refuseIfRecurring(ctx)); err != nil {
		return out, j.refusal(err)
	}
	work := &o.Work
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

// Start stores the job for [Work]. Nil means that it is stored as durably as any record, and is never taken back. A
// repeat returns nil too, and changes nothing, unless the job has [Unique], [Latest] or [Debounce]. After
// [ErrUnavailable] it may be stored or not, so repeat the call. In a job that runs once, other input gets
// [ErrMismatch] as from [Job.Do]. [WithDelay] puts the job off.
//
// Inside [InTx] work or an InTx step, or with a context from sqlstore.Join or pgxstore.Join, the start commits with
// that transaction. If two that were joined give one key different input before either has committed, the later is
// dropped and logged.
func (j *Job[In, Out]) Start(ctx context.Context, store Store, key string, in In, opts ...Option) error {
	records, o, input, err := j.configure(store, key, in, opts)
	if err != nil {
		return err
	}
	delay, err := o.checkedDelay()
	if err != nil {
		return j.refusal(err)
	}
	started, err := records.StartJob(ctx, j.record.RecurrenceIn(ctx), &o.Work, input.text, delay)
	if err != nil {
		return j.refusal(err)
	}
	if j.record.Recurrence != nil {
		e := event.Event{Kind: event.KindJob, Outcome: "duplicate", Label: o.Label} // a Duration would count as a run's
		if started {
			e.Outcome = "started"
		}
		records.Emit(e)
	}
	return nil
}

// Result gives what [Job.Do] gives for a job that has ended, [ErrInProgress] for one that has not, or [ErrNotFound].
// It starts and runs nothing. With [WithWait], its only option, it waits for the ending. A job that runs again gives
// its latest ending once no run is left.
func (j *Job[In, Out]) Result(ctx context.Context, store Store, key string, opts ...Option) (out Out, err error) {
	records, err := recordsFor(store, key, maxKeyBytes)
	if err != nil {
		return out, err
	}
	o := options{Work: record.Work{Terms: record.Terms{Wait: j.record.Work.Wait}}}
	o.set(opts)
	work := j.record.Work
	work.ID, work.Wait, o.Wait = j.RecordID(key), o.Wait, 0
	if !reflect.DeepEqual(o, options{}) {
		return out, j.refusal(errors.New("Result takes only the option WithWait"))
	}
	if err := work.Check(records.Backend); err != nil {
		return out, j.refusal(err)
	}
	result, err := records.JobResult(ctx, &work)
	if err != nil {
		return out, err
	}
	out, err = decode[Out](result)
	logUnreadable(ctx, records, &work, err)
	return out, err
}

// Wake ends the back-off or the [RetryAfter] of the job under id, which is from [Job.RecordID] or a request's. So a
// webhook needs to say only "ask again". A wake during an attempt is remembered, through a crash too, and another
// attempt follows at once. It joins a transaction as [Job.Start] does.
//
// It ends no delay, debounce or wait after repeated crashes, and does nothing for a job that has ended. Without a job
// it fails with [ErrNotFound].
func Wake(ctx context.Context, store Store, id string) error {
	records, err := recordsFor(store, id, maxIDBytes)
	if err != nil {
		return err
	}
	if err := records.WakeJob(ctx, id); err != nil {
		return fmt.Errorf("once: Wake %.200q: %w", id, err)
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
	if err = cmp.Or(j.refuseIfRecurring(ctx), err); err != nil {
		return out, j.refusal(err)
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

func (j *Job[In, Out]) configure(store Store, key string, in In, opts []Option) (records *runner.Store, o *options, given input[In], err error) {
	if records, err = recordsFor(store, key, maxKeyBytes); err != nil {
		return nil, nil, given, err
	}
	o = &options{Work: j.record.Work}
	o.ID, o.Notes = j.RecordID(key), o.Notes[:len(o.Notes):len(o.Notes)]
	o.set(opts)
	given, err = encodeInput(in)
	if err = cmp.Or(err, o.refuseThoseOfDefine(), o.refuseThoseOfSteps(), records.CheckJobs(&j.record, &o.Work)); err != nil {
		return nil, nil, given, j.refusal(err)
	}
	switch recurrence := j.record.Recurrence; {
	case recurrence != nil && o.Fingerprint != "":
		return nil, nil, given, j.refusal(errors.New("WithFingerprint: a job that runs again takes any input"))
	case recurrence != nil: // no input is compared, so none is digested
		o.Retention = max(o.Retention, recurrence.Cooldown)
	case o.Fingerprint == "":
		o.Fingerprint = fingerprintOf(given.text)
	}
	o.Seed = o.Fingerprint
	return records, o, given, nil
}

func (j *Job[In, Out]) refuseIfRecurring(ctx context.Context) error {
	if j.record.RecurrenceIn(ctx) != nil {
		return errors.New("a job with Unique, Latest or Debounce runs only on a worker; use Start and Result")
	}
	return nil
}

func (j *Job[In, Out]) refusal(err error) error {
	return fmt.Errorf("once: the job %q: %w", j.record.Work.Job, err)
}

// Work runs the due jobs of the given names, and leaves others alone. Every server may run it. A started job begins
// within a second, and a dead server's within its lease and two seconds, or later if it has failed before. From its
// second crash in a row a job waits for a minute, then ten, then an hour. Work outlives panics and outages.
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
	if err := worker.Work(ctx, records, types); err != nil {
		return fmt.Errorf("once: Work: %w", err)
	}
	return nil
}
