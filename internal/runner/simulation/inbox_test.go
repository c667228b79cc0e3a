package simulation_test

import (
	"context"
	"errors"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// A server's way to the inbox, directly and through the application's transactions.

func (s *server) Post(ctx context.Context, m record.Message, wait time.Duration) (bool, error) {
	return ask(s, "post", func() (bool, error) { return s.memory.Post(ctx, m, wait) })
}

func (s *server) Messages(ctx context.Context, id string) ([]record.Message, error) {
	return ask(s, "messages", func() ([]record.Message, error) { return s.memory.Messages(ctx, id) })
}

func (s *server) TakeMessages(ctx context.Context, names []string, n int, lease time.Duration) ([]record.Message, error) {
	return ask(s, "take messages", func() ([]record.Message, error) { return s.memory.TakeMessages(ctx, names, n, lease) })
}

func (s *server) PostponeMessages(ctx context.Context, messages []record.Message, wait time.Duration) error {
	return s.send("put messages off", func() error { return s.memory.PostponeMessages(ctx, messages, wait) })
}

func (s *server) Discard(ctx context.Context, messages []record.Message) error {
	return s.send("discard", func() error { return s.memory.Discard(ctx, messages) })
}

func (*server) Join(tx any) (record.Outbox, error) { return tx.(*outbox), nil }

// outbox is a transaction of the application's, with one message at most.
type outbox struct {
	server  *server
	message *record.Message
	posted  time.Time
}

func (o *outbox) Post(_ context.Context, m record.Message) error {
	o.message, o.posted = &m, time.Now()
	return nil
}

func (*outbox) PostIfNew(context.Context, record.Message) (bool, error) { return false, nil }

func (o *outbox) Peek(ctx context.Context, id string) (found *record.Record, messages []record.Message, err error) {
	err = o.server.send("peek", func() error {
		found, _ = o.server.memory.Read(ctx, id) // nil for none
		messages, _ = o.server.memory.Messages(ctx, id)
		return nil
	})
	return found, messages, err
}

var errRolledBack = errors.New("rolled back")

// transact makes a call in a transaction, which may stay open for long. If it returns nil, that has committed just now.
func (s *server) transact(call func(context.Context) error) error {
	tx := &outbox{server: s}
	if err := call(runner.Join(context.Background(), tx)); err != nil {
		return errors.Join(errRolledBack, err)
	}
	s.park(&parked{server: s, where: "before the application's commit", until: time.Now().Add(s.upTo(time.Minute))})
	if s.dead.Load() || s.chance(4) {
		s.reached["rollbacks"]++
		return errors.Join(errRolledBack, outage.ErrUnavailable)
	}
	if tx.message == nil && s.inRequest { // the wake was for a job that had ended, and not for a corrected request's
		return record.ErrNotFound
	}
	if tx.message != nil {
		s.memory.Commit(*tx.message, time.Since(tx.posted))
	}
	s.reached["commits"]++
	return nil
}
