package engine

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// trialWait is how long one write waits to learn whether a new replica confirms or is still loading.
const trialWait = 250 * time.Millisecond

// refusals are the errors that surely answer our command, and after which it has done nothing.
// Any other may come from the handshake of a new connection, or from the middle of a script.
var refusals = regexp.MustCompile(`^(MOVED|ASK|NOSCRIPT|CLUSTERDOWN|TRYAGAIN|CROSSSLOT) |^NOPERM .*key|\b(OOM|NOREPLICAS|MISCONF|WRONGTYPE) `)

var readOnly = regexp.MustCompile(`\bREADONLY `)

// pipeline is one try of a batch: its scripts, and then what shows whether their writes are safe.
type pipeline struct {
	batch *batch
	rules rules
	runs  []run

	confirmed   bool // some of its writes must survive a failover and a crash
	acks        int
	unconfirmed error
}

// run is one script command, and the entries that it serves.
type run struct {
	script   *Script
	entries  []int
	unmerged bool
	cmd      *goredis.Cmd
}

// plan answers the entries that the rules refuse. It merges the others into one run for each
// script, since starting Lua costs Redis more than the work does.
func (b *batch) plan(r rules, answers []answer) pipeline {
	p := pipeline{batch: b, rules: r, runs: make([]run, 0, 2)}
	oneKey := b.node.store.oneKeyScripts.Load()
	for i := range b.entries {
		e := &b.entries[i]
		if e.Script == nil {
			continue
		}
		if err := r.refusalOf(&e.Call); err != nil {
			answers[i] = answer{err: err, definite: true}
			continue
		}
		p.confirmed = p.confirmed || e.Script.traits&Confirmed != 0
		if oneKey || e.unmerged {
			p.runs = append(p.runs, run{script: e.Script, entries: []int{i}, unmerged: true})
			continue
		}
		at := slices.IndexFunc(p.runs, func(r run) bool { return r.script == e.Script && !r.unmerged })
		if at < 0 {
			at = len(p.runs)
			p.runs = append(p.runs, run{script: e.Script, entries: make([]int, 0, len(b.entries)-i)})
		}
		p.runs[at].entries = append(p.runs[at].entries, i)
	}
	for i := range p.runs {
		p.runs[i].cmd = b.command(&p.runs[i], i == 0)
	}
	return p
}

func (r *rules) refusalOf(call *Call) error {
	switch {
	case call.Script.traits&Confirmed == 0:
		return nil
	case r.writeRefusal != nil:
		return r.writeRefusal
	case call.Purpose == LockClaim:
		return r.lockRefusal
	case call.Purpose == RecordClaim:
		return r.recordRefusal
	}
	return nil
}

// command passes pointers, which go into an interface without an allocation.
func (b *batch) command(r *run, first bool) *goredis.Cmd {
	args := make([]any, 0, 4+len(r.entries)*(1+r.script.arity))
	if _, cached := b.node.scripts.Load(r.script); cached && !b.entries[r.entries[0]].uncached {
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
		return goredis.NewCmd(b.ctx, append(args, (*sendCounter)(b))...)
	}
	return goredis.NewCmd(b.ctx, append(args, "0")...)
}

// transmit leaves each run's outcome in its command, and the server's replID in the connection.
// An error means that the connection is of no further use.
func (p *pipeline) transmit(conn *connection) error {
	b, ctx := p.batch, p.batch.ctx
	waits, checksAOF := p.confirmed && p.rules.waits(), p.confirmed && p.rules.appendOnly
	identified := conn.replID == p.rules.replID
	if len(p.runs) == 1 && identified && !waits && !checksAOF && !b.entries[p.runs[0].entries[0]].asking {
		return connectionFailure(conn.Process(ctx, p.runs[0].cmd))
	}

	pipe := conn.Pipeline()
	for _, r := range p.runs {
		if b.entries[r.entries[0]].asking {
			pipe.Do(ctx, "asking")
		}
		_ = pipe.Process(ctx, r.cmd)
	}
	// These must share the scripts' connection: WAIT covers only its writes, and another may lead to another server.
	var file, identity *goredis.StringCmd
	var wait *goredis.Cmd
	if checksAOF {
		file = pipe.Info(ctx, "persistence")
	}
	if waits {
		wait = p.addWaits(pipe)
	}
	if !identified && p.rules.replID != "" {
		identity = pipe.Info(ctx, "replication")
	}
	cmds, _ := pipe.Exec(ctx)
	if err := p.failure(cmds[len(cmds)-1].Err()); err != nil {
		return err
	}

	if !identified {
		conn.replID = ""
	}
	if identity != nil {
		conn.replID = info(identity.Val()).replID()
	}
	if wait != nil {
		p.readWait(wait)
	}
	if file != nil && p.unconfirmed == nil {
		return p.awaitAOF(conn, info(file.Val()))
	}
	return nil
}

func (p *pipeline) failure(last error) error {
	if last != nil && !isFromRedis(last) {
		return last
	}
	for _, r := range p.runs {
		// A server that is loading or wants a login fails every command. If the last succeeded, the error is the script's own.
		if err := connectionFailure(r.cmd.Err()); errors.Is(err, errOtherServer) || err != nil && last != nil {
			return err
		}
	}
	return nil
}

// connectionFailure returns nil if a command's error is an answer on a sound connection to the primary.
func connectionFailure(err error) error {
	switch {
	case err == nil:
		return nil
	case !isFromRedis(err), goredis.IsAuthError(err), goredis.IsLoadingError(err), goredis.IsMaxClientsError(err):
		return err
	case readOnly.MatchString(err.Error()):
		return fmt.Errorf("%w: %s", errOtherServer, err.Error())
	}
	return nil
}

// addWaits returns the last WAIT, whose count includes that of any before it.
func (p *pipeline) addWaits(pipe goredis.Pipeliner) (wait *goredis.Cmd) {
	ctx, timeout := p.batch.ctx, p.batch.node.replicaTimeout()
	if p.rules.replicas > 0 {
		wait = pipe.Do(ctx, "wait", p.rules.replicas, Millis(timeout))
	}
	if p.rules.trial > p.rules.replicas {
		wait = pipe.Do(ctx, "wait", p.rules.trial, Millis(min(trialWait, timeout/2)))
	}
	return wait
}

// replicaTimeout stays under the client's read timeout.
func (n *node) replicaTimeout() time.Duration {
	timeout := min(time.Second, n.store.config.Timeout/2)
	if read := n.pool.options.ReadTimeout; read > 0 {
		timeout = min(timeout, read/2)
	}
	return timeout
}

func (p *pipeline) readWait(wait *goredis.Cmd) {
	var err error
	p.acks, err = wait.Int()
	switch {
	case goredis.IsPermissionError(err), goredis.HasErrorPrefix(err, "unknown command"):
		p.unconfirmed = noWait(err)
	case err != nil:
		p.unconfirmed = fmt.Errorf("WAIT for replicas: %s", err.Error())
	}
}

// awaitAOF returns once the writes before first are in the append-only file. Redis writes
// it before it answers, except while a sync is under way: with appendfsync everysec it then
// keeps writes in memory for up to two seconds, and a crash loses them.
func (p *pipeline) awaitAOF(conn *connection, first info) error {
	if first.get("aof_enabled") == "0" && !p.batch.node.store.config.AllowDataLoss {
		p.batch.node.watcher.request()
	}
	size := first.get("aof_current_size")
	for now := first; now.number("aof_pending_bio_fsync") > 0 && now.number("aof_buffer_length") > 0 && now.get("aof_current_size") == size; {
		pause(p.batch.ctx, time.Millisecond)
		text, err := conn.Info(p.batch.ctx, "persistence").Result()
		if err = cmp.Or(err, p.batch.ctx.Err()); err != nil {
			return err
		}
		now = info(text)
	}
	return nil
}

func (r *run) distribute(answers []answer) {
	raw, err := r.cmd.Result()
	if err != nil {
		failure := answer{err: err, merged: isFromRedis(err) && len(r.entries) > 1}
		// Scripts do not roll back, so a shared run that has started may have failed half-way.
		halfway := failure.merged && !goredis.HasErrorPrefix(err, "NOSCRIPT") && !goredis.HasErrorPrefix(err, "CROSSSLOT")
		failure.definite = isFromRedis(err) && refusals.MatchString(err.Error()) && !halfway
		for _, i := range r.entries {
			answers[i] = failure
		}
		return
	}
	list, isList := raw.([]any)
	if !isList {
		list = []any{raw}
	}
	for _, i := range r.entries {
		if answers[i].reply, list, answers[i].definite = nextReply(list); !answers[i].definite {
			answers[i].err, list = errors.New("a script's reply is malformed"), nil
		}
	}
}
