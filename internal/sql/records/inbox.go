package records

import (
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

var errNoInbox = errors.New("the store has no table of messages")

// CheckInbox implements record.Inbox.
func (*Store) CheckInbox() error { return errNoInbox }

// Post implements record.Inbox.
func (*Store) Post(context.Context, record.Message, time.Duration) (bool, error) {
	return false, errNoInbox
}

// Messages implements record.Inbox.
func (*Store) Messages(context.Context, string) ([]record.Message, error) { return nil, nil }

// TakeMessages implements record.Inbox.
func (*Store) TakeMessages(context.Context, []string, int, time.Duration) ([]record.Message, error) {
	return nil, nil
}

// PostponeMessages implements record.Inbox.
func (*Store) PostponeMessages(context.Context, []record.Message, time.Duration) error {
	return errNoInbox
}

// Discard implements record.Inbox.
func (*Store) Discard(context.Context, []record.Message) error { return errNoInbox }

// Outbox implements record.JobTx.
func (*Tx) Outbox() record.Outbox { return nil }
