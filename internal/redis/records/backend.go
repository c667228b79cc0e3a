// Package records keeps records in Redis, each as one string whose key's time to live is the record's.
package records

import (
	"context"
	_ "embed"
	"errors"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
	"github.com/ginonce/ginonce/internal/wait"
)

var (
	//go:embed replace.lua
	replaceLua    string
	replaceScript = engine.NewScript(replaceLua, 4, engine.Confirmed|engine.Wakes)
)

// Words of replace.lua.
const (
	orMissing   = "*" // the condition under which it also writes where no record is
	alreadyThis = 2   // its code if the record has the new value already
)

// Backend is a record.Backend.
type Backend struct{ Engine *engine.Store }

func (b Backend) key(id string) string { return b.Engine.Key(engine.RecordSpace + id) }

// Check implements record.Backend.
func (b Backend) Check() error { return b.Engine.CheckRecords() }

// Queue implements record.Backend.
func (b Backend) Queue(id string) (*wait.Queues, string) { return b.Engine.Waiters(), b.key(id) }

// Read implements record.Backend.
func (b Backend) Read(ctx context.Context, id string) (*record.Record, error) {
	reply, err := b.Engine.Do(ctx, ops.Read(b.key(id), ops.Whole))
	if err != nil {
		return nil, err
	}
	if !ops.Found(reply) {
		return nil, record.ErrNotFound
	}
	return decode(reply.Text, reply.TTL())
}

// Swap implements record.Backend.
func (b Backend) Swap(ctx context.Context, id string, previous, next *record.Record) (bool, error) {
	reply, err := b.Engine.Do(ctx, swap(b.key(id), previous, next))
	if reply.Resent {
		// The first copy may have done it. After a deletion, what is there now may be the record of the next run.
		return reply.Wrote() || next == nil, err
	}
	return reply.Wrote() && reply.Code != alreadyThis, err
}

// List implements record.Backend. It reads only the start of each record, a page of keys at a time.
func (b Backend) List(ctx context.Context, visit func(id string) error) error {
	space := b.key("")
	return b.Engine.Scan(ctx, space, func(keys []string) error {
		reads := make([]engine.Call, len(keys))
		for i, key := range keys {
			reads[i] = ops.Read(key, maxHead)
		}
		for i, start := range b.Engine.DoAll(ctx, reads) {
			err := start.Err
			if err == nil && ops.Found(start.Reply) && !finished(start.Text) {
				err = visit(strings.TrimPrefix(keys[i], space))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Claim implements record.Backend.
func (b Backend) Claim(ctx context.Context, id string, previous, next *record.Record) (record.Claim, *record.Record, error) {
	c := &claim{engine: b.Engine, id: id, key: b.key(id), record: next, running: runningPrefix(next.Owner)}
	var call engine.Call
	if previous == nil {
		call = ops.Claim(c.key, encode(next), next.TTL)
	} else {
		call = swap(c.key, previous, next)
	}
	call.Purpose, c.previous = engine.RecordClaim, previous
	reply, err := b.Engine.Claim(ctx, call, c.undo)
	c.resent = reply.Resent

	var found *record.Record
	switch {
	case reply.Wrote():
		return c, nil, nil
	case err == nil && previous == nil: // the refusal has the record
		found, err = decode(reply.Text, reply.TTL())
	case err == nil, previous == nil && errors.Is(err, engine.ErrUnsafe): // replays go on while Redis takes no claims
		var readErr error
		found, readErr = b.Read(ctx, id)
		if !errors.Is(readErr, record.ErrNotFound) {
			err = readErr
		}
	}
	return nil, found, err
}

// swap returns the call that replaces previous, unless it has changed or been renewed since it was read.
func swap(key string, previous, next *record.Record) engine.Call {
	mostTTL := ""
	if previous.State == record.Running {
		mostTTL = strconv.FormatInt(previous.DoubtRetention.Milliseconds(), 10)
	}
	return replace(key, previous.Version, next, mostTTL)
}

// replace returns the call that puts next, or nothing, in place of a value that starts with expected.
func replace(key, expected string, next *record.Record, condition string) engine.Call {
	call := engine.Call{Script: replaceScript, Key: key, Args: [4]string{expected, "", "", condition}}
	if next != nil {
		call.Args[1], call.Args[2] = encode(next), engine.Millis(next.TTL)
	}
	return call
}
