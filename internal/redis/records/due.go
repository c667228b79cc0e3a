package records

import (
	"context"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
)

var (
	//go:embed due.lua
	dueLua string

	scheduleScripts = dueScripts("schedule", 3, engine.Confirmed)
	changeScript    = dueScripts("change", 3, 0)[ops.UnderWay]
	takeScript      = dueScripts("take", 2, 0)[ops.UnderWay]
	backlogsScript  = dueScripts("backlogs", 1, 0)[ops.NewWork]
)

func dueScripts(name string, arity int, traits engine.Traits) ops.Scripts {
	return ops.NewScripts(dueLua+"local op = ops."+name+"\n", arity, traits)
}

func (b *Backend) dueCall(script *engine.Script, purpose engine.Purpose, args ...string) engine.Call {
	call := engine.Call{Script: script, Purpose: purpose, Key: b.Engine.Key(engine.DueKey)}
	copy(call.Args[:], args)
	return call
}

// newVersion has 16 digits.
func newVersion() int64 { return 1e15 + rand.Int64N(9e15) }

func stamp(version int64, orphan bool, wait time.Duration) string {
	mark := "0 "
	if orphan {
		mark = "1 "
	}
	return strconv.FormatInt(version, 10) + mark + strconv.FormatInt(wait.Milliseconds(), 10)
}

// texts splits what a script has joined, each after its length and a colon.
func texts(joined string) (parts []string) {
	for joined != "" {
		length, after, _ := strings.Cut(joined, ":")
		size, _ := strconv.Atoi(length) // the script wrote it
		parts, joined = append(parts, after[:size]), after[size:]
	}
	return parts
}

// CheckJobs implements record.Scheduler.
func (*Backend) CheckJobs() error { return nil }

// Schedule implements record.Scheduler.
func (b *Backend) Schedule(ctx context.Context, name, id string, wait time.Duration) (record.Due, error) {
	due := record.Due{Name: name, ID: id, Version: newVersion()}
	_, err := b.Engine.Do(ctx, b.dueCall(scheduleScripts[ops.UnderWay], engine.Ending, id, name, stamp(due.Version, false, wait)))
	return due, err
}

// SwapDue implements record.Scheduler.
func (b *Backend) SwapDue(ctx context.Context, id string, previous, next *record.Record, wait time.Duration) (record.Due, bool, error) {
	wait -= next.HeadStart(wait)
	// The first write is new work, which a store under overload refuses before it has stored anything.
	first := b.dueCall(scheduleScripts[needOf(ctx, previous)], engine.RecordClaim, id, next.Job.Name, stamp(newVersion(), false, wait))
	if _, err := b.Engine.Do(ctx, first); err != nil {
		if previous == nil && ops.IsFull(err) && b.exists(ctx, id) { // a repeat is no new work
			err = nil
		}
		return record.Due{}, false, err
	}
	created, swapped, err := b.swapOrCreate(ctx, id, previous, next)
	if !swapped || err != nil {
		return record.Due{}, false, err
	}
	due, err := b.Schedule(ctx, next.Job.Name, id, wait)
	due.Record = created
	return due, true, err
}

func (b *Backend) exists(ctx context.Context, id string) bool {
	reply, err := b.Engine.Do(ctx, ops.Read(b.key(id), 1))
	return err == nil && ops.Found(reply)
}

func (b *Backend) swapOrCreate(ctx context.Context, id string, previous, next *record.Record) (created *record.Record, swapped bool, err error) {
	if previous != nil {
		swapped, err = b.Swap(ctx, id, previous, next)
		return nil, swapped, err
	}
	call := ops.Claim(b.key(id), b.codec.Encode(id, next), next.TTL, ops.NeedOf(ctx))
	call.Purpose = engine.Ending
	reply, err := b.Engine.Do(ctx, call)
	return next.WithVersion(versionOf(next, call.Args[0])), reply.Wrote(), err
}

// Take implements record.Scheduler.
func (b *Backend) Take(ctx context.Context, wants []record.Want) (taken []record.Due, err error) {
	var lines strings.Builder
	for _, want := range wants {
		fmt.Fprintf(&lines, "%d %d %t %s\n", want.Count, want.Lease.Milliseconds(), want.RetriesFirst, want.Name)
	}
	version := newVersion()
	reply, err := b.Engine.Do(ctx, b.dueCall(takeScript, engine.Query, lines.String(), strconv.FormatInt(version, 10)))
	for entry := range slices.Chunk(texts(reply.Text), 3) {
		taken = append(taken, record.Due{Orphan: entry[0] == "1", Name: entry[1], ID: entry[2], Version: version})
	}
	return taken, err
}

// Postpone implements record.Scheduler.
func (b *Backend) Postpone(ctx context.Context, due record.Due, wait time.Duration) error {
	_, err := b.Engine.Do(ctx, b.dueCall(changeScript, engine.Ending, due.ID, strconv.FormatInt(due.Version, 10), stamp(newVersion(), due.Orphan, wait)))
	return err
}

// Remove implements record.Scheduler.
func (b *Backend) Remove(due record.Due) {
	b.Engine.Go(b.dueCall(changeScript, engine.Ending, due.ID, strconv.FormatInt(due.Version, 10), ""), func(engine.Reply, error) {})
}

// Backlogs implements record.Scheduler.
func (b *Backend) Backlogs(ctx context.Context) (backlogs []record.Backlog, err error) {
	reply, err := b.Engine.Do(ctx, b.dueCall(backlogsScript, engine.Query, strconv.Itoa(record.MaxBacklog)))
	for name := range slices.Chunk(texts(reply.Text), 4) {
		count, _ := strconv.Atoi(name[1]) // the script wrote these
		late, _ := strconv.ParseInt(name[2], 10, 64)
		backlogs = append(backlogs, record.Backlog{Name: name[0], Count: count, Late: time.Duration(late) * time.Millisecond, Oldest: name[3]})
	}
	return record.MergeBacklogs(backlogs), err
}
