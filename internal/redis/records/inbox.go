package records

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
)

var (
	//go:embed inbox.lua
	inboxLua string

	postScripts            = inboxScripts("post", 4, engine.Confirmed)
	messagesScript         = inboxScripts("messages", 1, 0)[ops.NewWork]
	takeMessagesScript     = inboxScripts("takeMessages", 3, 0)[ops.UnderWay]
	postponeMessagesScript = inboxScripts("postponeMessages", 3, 0)[ops.UnderWay]
	discardScript          = inboxScripts("discard", 2, engine.Confirmed)[ops.UnderWay]
)

// Words of inbox.lua.
const (
	kindStart, kindWake = "s", "w"
	firstPost           = 1
	timeSize            = 13
	versionSize         = 24
)

// A message's version is its sender and a serial number. By those, a late copy of a post cannot replace a later one.
var (
	sender = rand.Text()[:12]
	posts  atomic.Int64
)

func inboxScripts(name string, arity int, traits engine.Traits) ops.Scripts {
	return ops.NewScripts(dueLua+inboxLua+"local op = ops."+name+"\n", arity, traits)
}

// CheckInbox implements record.Inbox.
func (*Backend) CheckInbox() error { return nil }

// Post implements record.Inbox. A job has one wake at most, so a full Redis takes that too.
func (b *Backend) Post(ctx context.Context, m record.Message, wait time.Duration) (first bool, err error) {
	kind, content, need := kindWake, "", ops.UnderWay
	if m.Start != nil {
		kind, content, need = kindStart, b.codec.Encode(m.ID, m.Start), ops.NeedOf(ctx)
	}
	serial := strconv.FormatInt(1e11+posts.Add(1), 10)
	head := kind + sender + serial + strconv.FormatInt(wait.Milliseconds(), 10)
	reply, err := b.Engine.Do(ctx, b.dueCall(postScripts[need], engine.RecordClaim, m.ID, m.Name, head, content))
	return reply.Code == firstPost, err
}

// Messages implements record.Inbox.
func (b *Backend) Messages(ctx context.Context, id string) (messages []record.Message, err error) {
	reply, err := b.Engine.Do(ctx, b.dueCall(messagesScript, engine.Query, id))
	for read := range slices.Chunk(texts(reply.Text), 2) {
		kind, times, rest := read[1][:1], read[1][1:1+2*timeSize], read[1][1+2*timeSize:]
		first, _ := strconv.ParseInt(times[:timeSize], 10, 64) // the script wrote these
		last, _ := strconv.ParseInt(times[timeSize:], 10, 64)
		m := record.Message{
			Name: read[0], ID: id, Key: kind, Version: rest[:versionSize],
			Age: time.Duration(reply.Number-last) * time.Millisecond, FirstAge: time.Duration(reply.Number-cmp.Or(first, last)) * time.Millisecond,
		}
		if kind == kindStart {
			m.Start, _ = b.decode(id, rest[versionSize:], 0) // the record has its ReadErr
		}
		messages = append(messages, m)
	}
	slices.SortStableFunc(messages, func(a, b record.Message) int { return cmp.Compare(b.Age, a.Age) })
	return messages, err
}

// TakeMessages implements record.Inbox.
func (b *Backend) TakeMessages(ctx context.Context, names []string, n int, lease time.Duration) (taken []record.Message, err error) {
	reply, err := b.Engine.Do(ctx, b.dueCall(takeMessagesScript, engine.Query, strings.Join(names, "\n"), strconv.Itoa(n), engine.Millis(lease)))
	seen := map[string]bool{}
	for m := range slices.Chunk(texts(reply.Text), 2) {
		if !seen[m[1]] {
			seen[m[1]], taken = true, append(taken, record.Message{Name: m[0], ID: m[1]})
		}
	}
	return taken, err
}

// PostponeMessages implements record.Inbox.
func (b *Backend) PostponeMessages(ctx context.Context, messages []record.Message, wait time.Duration) error {
	_, err := b.Engine.Do(ctx, b.dueCall(postponeMessagesScript, engine.Ending, messages[0].ID, asRead(messages), strconv.FormatInt(wait.Milliseconds(), 10)))
	return err
}

// Discard implements record.Inbox.
func (b *Backend) Discard(ctx context.Context, messages []record.Message) error {
	_, err := b.Engine.Do(ctx, b.dueCall(discardScript, engine.Ending, messages[0].ID, asRead(messages)))
	return err
}

func asRead(messages []record.Message) (read string) {
	for _, m := range messages {
		read += m.Key + m.Version
	}
	return read
}
