package dialect

import (
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// The id of a message's row is that of its job's record, and then one of these letters. So a job's messages
// are one range of the primary key, in which those of a Post come first, and the others follow by their age.
const (
	StartSlot = 's'
	WakeSlot  = 'w'
	// OutboxSlot is followed by the database's time in microseconds, as 8 bytes, and by the message's token.
	OutboxSlot = 'x'
)

// SenderSize is how much of a token tells its process. The rest counts up.
const SenderSize = 8

// Message is a record.Message as it is written.
type Message struct {
	Job, Name string // the job's name, and its record's
	Token     []byte // tells one post from all others
	Wait      time.Duration
	Value     []byte // empty for a wake, and never nil
}

// Key returns the id of the row that a Post writes.
func (m Message) Key() []byte {
	if len(m.Value) == 0 {
		return append(ID(m.Name), WakeSlot)
	}
	return append(ID(m.Name), StartSlot)
}

// StoredMessage is a message as it is read. Its times are in Unix microseconds, by the database's clock.
type StoredMessage struct {
	Key, Job, Token, Value string
	Opened, Posted, Now    int64
}

// Inbox keeps the messages of record.Inbox. Each statement commits by itself, so a server that pauses holds no
// row. Lists of keys are sorted and not empty. Putting messages off need not wait for the disk.
type Inbox interface {
	// Post takes messages whose keys differ, and are sorted. None takes the place of a later one of its own sender's.
	Post(db DB, messages []Message) (first []bool, err error)
	// Messages takes the ids of records, sorted and each once. It returns the first record.MaxMessages of each, by their keys.
	Messages(db DB, ids [][]byte) ([]StoredMessage, error)
	// TakeMessages puts off those that are still due. It returns their keys, and perhaps those of the others.
	TakeMessages(db DB, keys [][]byte, wait time.Duration) (taken map[string]bool, err error)
	PostponeMessages(db DB, keys [][]byte, wait time.Duration) error
	// DiscardMessages deletes, in one statement, those that have one of the tokens. The others stay as record.Inbox.Discard says.
	DiscardMessages(db DB, keys, tokens [][]byte) error
	// MessageBacklogs and MessageEntries are as Jobs.Backlogs and Jobs.Entries.
	MessageBacklogs(db DB) ([]record.Backlog, error)
	MessageEntries(db DB, name string, from int64, n int) ([]record.Scheduled, error)
}

// Outbox is the part of record.Outbox that runs in the transaction. None of it locks more than the rows that it adds.
type Outbox interface {
	// Joined returns a transaction of the application's as the store's own statements use it.
	Joined(tx Conn) Conn
	// ReadsFreely reports whether tx can read any row without a lock, and sees no other's uncommitted ones.
	ReadsFreely(tx DB) (bool, error)
	// PostApart gives a message a row of its own. It returns the row's key, or perhaps nil if tx reads freely.
	PostApart(tx DB, message Message) (key []byte, err error)
	// PostIfNew is as on record.Outbox. It posts only where tx reads freely.
	PostIfNew(tx DB, message Message) (posted bool, err error)
	// OwnMessages reads rows that tx has written, and may since have rolled back.
	OwnMessages(tx DB, keys [][]byte) ([]StoredMessage, error)
}
