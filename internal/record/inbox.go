package record

import (
	"context"
	"time"
)

// Inbox keeps what arrives for a job whose record the sender cannot change, because an attempt may own that record, or
// because the sender is inside a transaction. A worker delivers each message: it changes the record, and only then
// discards the message. Like an entry of the Scheduler, a message is due at some time, so none is ever forgotten.
type Inbox interface {
	// CheckInbox returns why messages cannot be kept, if that is known without asking. There are none to read then.
	CheckInbox() error
	// Post stores a message as durably as a record, due after wait. If an earlier Post's message of the same id and kind
	// is still there, it takes that one's place, and keeps its FirstAge and the time at which it is due. It reports
	// whether it is the first since the last Discard. It never waits for a transaction of the application's.
	Post(ctx context.Context, m Message, wait time.Duration) (first bool, err error)
	// Messages returns those of one job as of one moment, the oldest Age first, by the store's clock. If there are more
	// than MaxMessages, it returns that many, among them all of Post's and the oldest of the others.
	Messages(ctx context.Context, id string) ([]Message, error)
	// TakeMessages puts up to n due messages of each name off by lease, the longest due first. It returns their
	// Name and ID, each job once.
	TakeMessages(ctx context.Context, names []string, n int, lease time.Duration) ([]Message, error)
	// PostponeMessages makes some messages of one job due after wait, even if Post has replaced them since.
	PostponeMessages(ctx context.Context, messages []Message, wait time.Duration) error
	// Discard durably deletes some messages of one job, all or none. One that Post has replaced since it was read stays: it is
	// due at once, its FirstAge is its Age, and the next Post counts as the first.
	Discard(ctx context.Context, messages []Message) error
}

// MaxMessages is how many messages of one job are read at once.
const MaxMessages = 128

// Message is a start or a wake, which are its two kinds.
type Message struct {
	Name, ID string // of the job
	// Start is the record that the start would store if there were none. It is nil for a wake, and may be Unreadable.
	Start *Record

	// A back end sets the rest when it reads the message.
	Key     string        // tells it from the job's other messages
	Version string        // no other message has it, nor does this one once Post has replaced it
	Age     time.Duration // since it was posted
	// FirstAge is the Age of the first message whose place it has taken, or else its own.
	FirstAge time.Duration
}

// Outbox is an open transaction, in which messages commit with the application's data. Each is stored by itself, and is
// due at once. Except on SQLite, no call waits for another transaction, or locks what a job's own writes or another
// message need. Nor does any wait for a connection that the application's transactions might hold.
type Outbox interface {
	Post(ctx context.Context, m Message) error
	// PostIfNew is Post for a job that has neither a record nor a message, where that takes no longer than a Post.
	// Elsewhere it posts nothing.
	PostIfNew(ctx context.Context, m Message) (posted bool, err error)
	// Peek returns a job's record or nil, and its messages. They were committed, or are this transaction's own.
	// It does not miss a message that is being delivered. It fails with ErrCorrupt as Backend.Read does.
	Peek(ctx context.Context, id string) (*Record, []Message, error)
}

// Joiner is a Backend whose messages can commit in a transaction of the application's own.
type Joiner interface {
	// Join fails for a transaction of another kind than the store's.
	Join(tx any) (Outbox, error)
}

type deliveryKey struct{}

// ForDelivery tells a Backend that its writes deliver messages. Those were accepted, and so are no new work.
func ForDelivery(ctx context.Context) context.Context {
	return context.WithValue(ctx, deliveryKey{}, true)
}

// InDelivery reports whether ctx is from ForDelivery.
func InDelivery(ctx context.Context) bool { return ctx.Value(deliveryKey{}) != nil }
