package common

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
)

// A message's row has the token of its latest post, and as opener that of the first since the last discard.
// The opener is empty after a discard that came too late. The columns posted and opened are the times of those two.

// Pieces of statements on messages.
const (
	MessageColumns = "id, job, token, value, opened, posted, {micros}"
	PostFromB      = "INSERT INTO {inbox} AS m SELECT id, job, name, {now} + wait, token, token, {micros}, {micros}, value FROM "
	// Reopen is what a discard does to a message that has been replaced.
	Reopen = " SET due = {now}, opener = substr(opener, 1, 0), opened = posted"
)

// Posts is the table b of a Post.
var Posts = B[dialect.Message]{[]string{"id", "job", "name", "wait", "token", "value"}, func(m dialect.Message) []any {
	return []any{m.Key(), []byte(m.Job), []byte(m.Name), m.Wait.Milliseconds(), m.Token, m.Value}
}}

// MessageToken is the key of a message for Written, whose statement returns the column opener.
func MessageToken(m dialect.Message) string { return string(m.Token) }

// ReplaceMessage lists the assignments by which a post takes an earlier one's place. Old and next are formats for a column
// of either, and keep is the time that stays if the post's is no later. None reads a column that one before it has set.
func ReplaceMessage(old, next, keep string) string {
	// A post whose caller has given up may arrive after that caller's next.
	isLate := fmt.Sprintf("<token > >token AND substr(<token, 1, %d) = substr(>token, 1, %[1]d)", dialect.SenderSize)
	var names, assignments []string
	for _, a := range []struct{ column, stays, was string }{
		{"opened", isLate + " OR length(<opener) > 0", "<opened"},
		{"opener", isLate + " OR length(<opener) > 0", "<opener"},
		{"posted", isLate + " OR <posted >= >posted", keep},
		{"job", isLate, "<job"},
		{"value", isLate, "<value"},
		{"token", isLate, "<token"},
	} {
		assignments = append(assignments, a.column+" = CASE WHEN "+a.stays+" THEN "+a.was+" ELSE >"+a.column+" END")
		names = append(names, "<"+a.column, fmt.Sprintf(old, a.column), ">"+a.column, fmt.Sprintf(next, a.column))
	}
	return strings.NewReplacer(names...).Replace(strings.Join(assignments, ", "))
}

// OrReplaceMessage ends a PostFromB.
var OrReplaceMessage = " ON CONFLICT (id) DO UPDATE SET " + ReplaceMessage("m.%s", "excluded.%s", "m.posted") + " RETURNING opener"

// QueryMessages runs a statement that gives MessageColumns.
func QueryMessages(db dialect.DB, statement string, args ...any) ([]dialect.StoredMessage, error) {
	return Query(db, dialect.Reads, statement, args, func(m *dialect.StoredMessage) []any {
		return []any{&m.Key, &m.Job, &m.Token, &m.Value, &m.Opened, &m.Posted, &m.Now}
	})
}

// AfterMessages follows the keys of all the messages of the record with an id.
func AfterMessages(id []byte) []byte { return append(slices.Clip(id), dialect.OutboxSlot+1) }

// BeforeOutbox comes before the keys of those that a transaction has posted, and after the others.
func BeforeOutbox(id []byte) []byte { return append(slices.Clip(id), dialect.OutboxSlot) }

// Messages implements dialect.Inbox, for a database in which a statement costs no round trip.
func (t *Tables) Messages(db dialect.DB, ids [][]byte) ([]dialect.StoredMessage, error) {
	statement := t.Render(fmt.Sprint("SELECT ", MessageColumns, " FROM {inbox} WHERE id > ? AND id < ? ORDER BY id LIMIT ", record.MaxMessages))
	return dialect.Run(db, dialect.Reads, func(ctx context.Context, conn dialect.Conn) (all []dialect.StoredMessage, _ error) {
		for _, id := range ids {
			found, err := QueryMessages(dialect.On(ctx, conn), statement, id, AfterMessages(id))
			if err != nil {
				return nil, err
			}
			all = append(all, found...)
		}
		return all, nil
	})
}

// TakeMessages implements dialect.Inbox.
func (t *Tables) TakeMessages(db dialect.DB, keys [][]byte, wait time.Duration) (map[string]bool, error) {
	n, err := t.putOff(db, keys, dialect.Millis(wait), " AND due + 0 <= {now}")
	if n == 0 {
		return nil, err
	}
	return SetOf(Map(keys, func(key []byte) string { return string(key) })), err
}

// PostponeMessages implements dialect.Inbox.
func (t *Tables) PostponeMessages(db dialect.DB, keys [][]byte, wait time.Duration) error {
	_, err := t.putOff(db, keys, wait.Milliseconds(), "")
	return err
}

func (t *Tables) putOff(db dialect.DB, keys [][]byte, millis int64, condition string) (int, error) {
	list, args := among(keys)
	return Exec(db, t.Render("UPDATE {inbox}"+t.ByKey+" SET due = {now} + ? WHERE id IN "+list+condition), slices.Concat([]any{millis}, args)...)
}

// DiscardMessages implements dialect.Inbox. A message that is first posted between its two statements is only due early.
func (t *Tables) DiscardMessages(db dialect.DB, keys, tokens [][]byte) error {
	keyList, keyArgs := among(keys)
	tokenList, tokenArgs := among(tokens)
	_, err := dialect.Run(db, dialect.Writes, func(ctx context.Context, conn dialect.Conn) (int, error) {
		n, err := Count(ctx, conn, t.Render(t.DeleteByKey("{inbox}")+" WHERE id IN "+keyList+" AND token IN "+tokenList), slices.Concat(keyArgs, tokenArgs)...)
		if err != nil || n == len(keys) {
			return n, err
		}
		return Count(ctx, conn, t.Render("UPDATE {inbox}"+t.ByKey+Reopen+" WHERE id IN "+keyList), keyArgs...)
	})
	return err
}

// unhindered reports which jobs have no message to yield to.
func (t *Tables) unhindered(db dialect.DB, jobs []dialect.Job) (mayStart []bool, err error) {
	mayStart = slices.Repeat([]bool{true}, len(jobs))
	for from := 0; from < len(jobs); from += dialect.PageSize { // SQLite limits the depth of a condition
		var args []any
		page := jobs[from:min(from+dialect.PageSize, len(jobs))]
		for _, j := range page {
			if j.Yields {
				args = append(args, BeforeOutbox(j.Row.ID), AfterMessages(j.Row.ID))
			}
		}
		if args == nil {
			continue
		}
		statement := t.Render("SELECT DISTINCT substr(id, 1, 32) FROM {inbox}" + t.ByKey + " WHERE " + InRanges(len(args)/2))
		found, err := Query(db, dialect.Reads, statement, args, OneColumn[string])
		if err != nil {
			return nil, err
		}
		for i, j := range page {
			mayStart[from+i] = !j.Yields || !slices.Contains(found, string(j.Row.ID))
		}
	}
	return mayStart, nil
}

// InRanges is the condition that an id lies between one of n pairs of parameters.
func InRanges(n int) string { return strings.Repeat(" OR id > ? AND id < ?", n)[len(" OR "):] }

// Joined implements dialect.Outbox.
func (*Tables) Joined(tx dialect.Conn) dialect.Conn { return tx }

// PostApart implements dialect.Outbox. It asks for the time first, since it must know the key.
func (t *Tables) PostApart(tx dialect.DB, m dialect.Message) ([]byte, error) {
	times, err := Query(tx, dialect.Reads, t.Render("SELECT {micros}"), nil, OneColumn[int64])
	if err != nil {
		return nil, err
	}
	now := times[0]
	key := append(binary.BigEndian.AppendUint64(BeforeOutbox(dialect.ID(m.Name)), uint64(now)), m.Token...)
	_, err = Exec(tx, t.Render("INSERT INTO {inbox} VALUES ("+Repeat("?", 9)+")"), key, []byte(m.Job), []byte(m.Name), now/1000, m.Token, m.Token, now, now, m.Value)
	return key, err
}

// PostIfNew implements dialect.Outbox, for a database in which that would save nothing or lock a range.
func (*Tables) PostIfNew(dialect.DB, dialect.Message) (bool, error) { return false, nil }

// OwnMessages implements dialect.Outbox.
func (t *Tables) OwnMessages(tx dialect.DB, keys [][]byte) ([]dialect.StoredMessage, error) {
	list, args := among(keys)
	return QueryMessages(tx, t.Render("SELECT "+MessageColumns+" FROM {inbox}"+t.ByKey+" WHERE id IN "+list), args...)
}
