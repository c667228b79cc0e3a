package engine

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	goredis "github.com/redis/go-redis/v9"
)

// refusals are the errors that surely answer our command. Any other may come from
// the handshake of a new connection, while the command's first copy is unanswered.
var refusals = regexp.MustCompile(`^(MOVED|ASK|NOSCRIPT|CLUSTERDOWN|TRYAGAIN) |^NOPERM .*key|\b(OOM|READONLY|NOREPLICAS|MISCONF|WRONGTYPE) `)

// run is one script command, and the entries that it serves.
type run struct {
	script   *Script
	entries  []int
	unmerged bool
	cmd      *goredis.Cmd
}

// exchange sends the batch as one pipeline, with one WAIT at its end.
func (b *batch) exchange(client *goredis.Client) []answer {
	answers := make([]answer, len(b.entries))
	runs := b.plan()
	required, err := quorum{}, error(nil)
	if slices.ContainsFunc(runs, func(r run) bool { return r.script.traits&Confirmed != 0 }) {
		required, err = b.node.quorum(b.ctx, client)
	}
	if err != nil {
		for i := range answers {
			answers[i].err = err
		}
		return answers
	}
	for i := range runs {
		runs[i].cmd = b.command(&runs[i], i == 0)
	}
	unconfirmed := b.transmit(client, runs, required)
	for i := range runs {
		b.distribute(&runs[i], unconfirmed, answers)
	}
	return answers
}

// plan merges the entries of one script into one run, since starting Lua costs
// Redis more than the work does. On Cluster a run cannot span slots.
func (b *batch) plan() []run {
	sharded := b.node.store.Sharded()
	runs := make([]run, 0, 2)
	for i := range b.entries {
		e := &b.entries[i]
		if sharded || e.unmerged {
			runs = append(runs, run{script: e.Script, entries: []int{i}, unmerged: true})
			continue
		}
		at := slices.IndexFunc(runs, func(r run) bool { return r.script == e.Script && !r.unmerged })
		if at < 0 {
			at = len(runs)
			runs = append(runs, run{script: e.Script, entries: make([]int, 0, len(b.entries)-i)})
		}
		runs[at].entries = append(runs[at].entries, i)
	}
	return runs
}

// command passes pointers, which go into an interface without an allocation.
func (b *batch) command(r *run, first bool) *goredis.Cmd {
	args := make([]any, 0, 4+len(r.entries)*(1+r.script.arity))
	if _, cached := b.node.scripts.Load(r.script); cached {
		args = append(args, "evalsha", &r.script.sha, len(r.entries))
	} else {
		args = append(args, "eval", &r.script.source, len(r.entries))
		b.node.scripts.Store(r.script, nil)
	}
	for _, i := range r.entries {
		args = append(args, &b.entries[i].Key)
	}
	for _, i := range r.entries {
		for j := range r.script.arity {
			args = append(args, &b.entries[i].Args[j])
		}
	}
	if first {
		return goredis.NewCmd(b.ctx, append(args, (*departure)(b))...)
	}
	return goredis.NewCmd(b.ctx, append(args, "1")...)
}

// transmit leaves each run's outcome in its command, and returns why the writes
// are not confirmed, if they are not.
func (b *batch) transmit(client *goredis.Client, runs []run, required quorum) (unconfirmed error) {
	if len(runs) == 1 && required.replicas == 0 && !b.entries[0].asking {
		_ = client.Process(b.ctx, runs[0].cmd)
		return nil
	}
	pipe := client.Pipeline()
	for _, r := range runs {
		if b.entries[r.entries[0]].asking {
			pipe.Do(b.ctx, "asking")
		}
		_ = pipe.Process(b.ctx, r.cmd)
	}
	if required.replicas == 0 {
		_, _ = pipe.Exec(b.ctx)
		return nil
	}
	// WAIT covers only the writes of its own connection.
	wait := pipe.Do(b.ctx, "wait", required.replicas, Millis(b.node.replicaTimeout()))
	_, _ = pipe.Exec(b.ctx)
	acks, err := wait.Int()
	if err != nil {
		return fmt.Errorf("WAIT for replicas: %s", err.Error())
	}
	return b.node.judgeAcks(b.ctx, client, acks, required)
}

func (b *batch) distribute(r *run, unconfirmed error, answers []answer) {
	raw, err := r.cmd.Result()
	replies := []any{raw}
	if len(r.entries) > 1 {
		replies, _ = raw.([]any)
	}
	if err == nil && len(replies) != len(r.entries) {
		err = fmt.Errorf("got %d replies to %d calls", len(replies), len(r.entries))
	}
	if err != nil {
		_, fromRedis := errors.AsType[goredis.Error](err)
		// Scripts do not roll back, so a shared run may have failed half-way.
		failure := answer{err: err, received: fromRedis && refusals.MatchString(err.Error()), merged: fromRedis && len(r.entries) > 1}
		failure.applied = failure.merged && !goredis.HasErrorPrefix(err, "NOSCRIPT")
		for _, i := range r.entries {
			answers[i] = failure
		}
		return
	}
	for n, i := range r.entries {
		reply, ok := parseReply(replies[n])
		answers[i] = answer{reply: reply, received: true}
		switch {
		case !ok:
			answers[i].err, answers[i].applied = fmt.Errorf("unexpected reply of type %T", replies[n]), true
		case unconfirmed != nil && reply.Wrote() && r.script.traits&Confirmed != 0:
			answers[i].err, answers[i].applied = unconfirmed, true
		}
	}
}
