// Package records keeps records in Redis, each as one string whose key's time to live is the record's.
package records

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
	"github.com/ginonce/ginonce/internal/wait"
)

var (
	//go:embed replace.lua
	replaceLua string

	//go:embed append.lua
	appendLua    string
	appendScript = ops.NewScripts(appendLua, 2, engine.Confirmed)[ops.UnderWay]
)

// Words of replace.lua.
const (
	orMissing   = "*" // the condition under which it also writes where no record is
	alreadyThis = 2   // its code if the record has the new value already
)

// Backend is a record.Backend and a record.Indexer.
type Backend struct {
	Engine  *engine.Store
	codec   format.Codec
	space   string // how its keys start
	indexes []string
}

// New returns the records of an engine.
func New(e *engine.Store, codec format.Codec) *Backend {
	return &Backend{Engine: e, codec: codec, space: e.Key(engine.RecordSpace), indexes: indexKeys(e)}
}

func (b *Backend) key(id string) string { return b.space + id }

// Check implements record.Backend.
func (b *Backend) Check() error { return b.Engine.CheckRecords() }

// Closed implements record.Backend.
func (b *Backend) Closed() <-chan struct{} { return b.Engine.Closed() }

// Queue implements record.Backend.
func (b *Backend) Queue(id string) (*wait.Queues, string) { return b.Engine.Waiters(), b.key(id) }

// Read implements record.Backend.
func (b *Backend) Read(ctx context.Context, id string) (*record.Record, error) {
	return b.read(ctx, id, ops.Read(b.key(id), ops.Whole))
}

func (b *Backend) read(ctx context.Context, id string, call engine.Call) (*record.Record, error) {
	reply, err := b.Engine.Do(ctx, call)
	if err != nil {
		return nil, err
	}
	if !ops.Found(reply) {
		return nil, record.ErrNotFound
	}
	return b.decode(id, reply.Text, reply.TTL())
}

// Swap implements record.Backend.
func (b *Backend) Swap(ctx context.Context, id string, previous, next *record.Record) (bool, error) {
	reply, err := b.Engine.Do(ctx, b.swap(id, previous, next, ops.UnderWay))
	if reply.Resent {
		// The first copy may have done it. Once it has freed the record, what is there now may be the next run's.
		return reply.Wrote() || next == nil || next.State == record.Free, err
	}
	return reply.Wrote() && reply.Code != alreadyThis, err
}

// Claim implements record.Backend.
func (b *Backend) Claim(ctx context.Context, id string, previous, next *record.Record) (record.Claim, *record.Record, error) {
	c := claim{backend: b, id: id, key: b.key(id), record: next, previous: previous}
	need := needOf(ctx, previous)
	var call engine.Call
	if previous == nil {
		call = ops.Claim(c.key, b.codec.Encode(id, next), next.TTL, need)
		call.Script = b.scriptsFor(c.key).claim[need]
		c.identify(call.Args[0])
	} else {
		call = b.swap(id, previous, next, need)
		c.identify(call.Args[1])
	}
	call.Purpose = engine.RecordClaim
	reply, err := b.Engine.Claim(ctx, call, c.undo)
	c.resent = reply.Resent

	var found *record.Record
	switch {
	case reply.Wrote():
		return new(c), nil, nil
	case err == nil && previous == nil && ops.Cut(reply):
		found, err = b.readLarge(ctx, id, reply, next)
	case err == nil && previous == nil: // the refusal has the record
		found, err = b.decode(id, reply.Text, reply.TTL())
	case err == nil, previous == nil && errors.Is(err, engine.ErrUnsafe): // replays go on while Redis takes no claims
		var readErr error
		found, readErr = b.Read(ctx, id)
		if !errors.Is(readErr, record.ErrNotFound) {
			err = readErr
		}
	}
	return nil, found, err
}

// needOf returns the need of a write in place of previous, which may be nil.
func needOf(ctx context.Context, previous *record.Record) ops.Need {
	if previous != nil && (previous.Unfinished() || previous.HasOpenJob()) {
		return ops.UnderWay
	}
	return ops.NeedOf(ctx)
}

// readLarge fetches the rest of a record only if its start does not refuse next.
func (b *Backend) readLarge(ctx context.Context, id string, start engine.Reply, next *record.Record) (*record.Record, error) {
	if r := b.codec.DecodeStart(id, start.Text); r != nil {
		if r.TTL = start.TTL(); r.Refuses(next) {
			return r, nil
		}
	}
	call := ops.Read(b.key(id), ops.Whole)
	call.Bulky = true
	r, err := b.read(ctx, id, call)
	if errors.Is(err, record.ErrNotFound) {
		return nil, nil
	}
	return r, err
}

// swap returns the call that replaces previous, unless it has changed or been renewed since it was read.
func (b *Backend) swap(id string, previous, next *record.Record, need ops.Need) engine.Call {
	if previous.State != record.Running {
		return b.replace(id, previous.Version, next, "", need)
	}
	length, head, _ := strings.Cut(previous.Version, " ")
	return b.replace(id, head, next, strconv.FormatInt(previous.DoubtRetention.Milliseconds(), 10)+" "+length, need)
}

// replace returns the call that puts next, or nothing, in place of a value that starts with expected.
func (b *Backend) replace(id, expected string, next *record.Record, condition string, need ops.Need) engine.Call {
	key := b.key(id)
	call := engine.Call{Script: b.scriptsFor(key).replace[need], Key: key, Args: [4]string{expected, "", "", condition}}
	if next != nil {
		call.Args[1], call.Args[2] = b.codec.Encode(id, next), engine.Millis(next.TTL)
	}
	return call
}

// versionOf returns a value's first line, which changes with the rest. For a running record the value's length comes first, which a saved step changes.
func versionOf(r *record.Record, value string) string {
	head := value[:strings.IndexByte(value, '\n')+1]
	if r.State != record.Running {
		return head
	}
	return strconv.Itoa(len(value)) + " " + head
}

// decode returns, with an error, a record that has only its ReadErr and its Version.
func (b *Backend) decode(id, value string, ttl time.Duration) (*record.Record, error) {
	r, err := b.codec.Decode(id, value)
	if err != nil {
		return &record.Record{Version: value[:min(len(value), format.MaxHead)], ReadErr: err}, err
	}
	r.TTL, r.Version = ttl, versionOf(r, value)
	if ttl < 0 { // somebody took its expiry away
		r.TTL = cmp.Or(r.DoubtRetention, record.DefaultDoubtRetention)
	}
	return r, nil
}
