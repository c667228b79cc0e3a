package postgresql

import (
	"fmt"
	"slices"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// inboxStatements are the SQL of the table of messages.
type inboxStatements struct {
	post, read, take, postpone, discard string
	postApart, postIfNew                string // these post nothing unless the transaction reads freely
}

// readsFreely is false where a read would make unrelated transactions conflict.
const readsFreely = "current_setting('transaction_isolation') <> 'serializable'"

// firstMessages follows a list of columns. It takes the messages of the record with an id, whose keys follow a prefix.
func firstMessages(id, prefix string, n int) string {
	return fmt.Sprintf(" FROM {inbox} WHERE id > %s || '%s'::bytea AND id < %[1]s || '%[3]c'::bytea ORDER BY id LIMIT %d", id, prefix, dialect.OutboxSlot+1, n)
}

func (t *tables) writeInbox() {
	durably := t.durably()
	// Any plan then locks the rows in the order of the keys, as a Post does, so that the two cannot deadlock.
	locked := func(columns string) string {
		return "SELECT " + columns + " FROM " + unnestB([]string{"id"}) + ", LATERAL (SELECT id, token FROM {inbox} WHERE id = b.id FOR UPDATE) r"
	}
	putOff := "UPDATE {inbox} SET due = {now} + ? WHERE id = ANY (ARRAY(" + locked("r.id") + "))" + lazily
	apart := fmt.Sprintf("INSERT INTO {inbox} SELECT $1::bytea || '%c'::bytea || int8send({micros}) || $4::bytea, $2::bytea, $3::bytea, "+
		"{micros} / 1000, $4, $4, {micros}, {micros}, $5::bytea WHERE ", dialect.OutboxSlot)
	t.inbox = inboxStatements{
		post:     t.Render(common.PostFromB + tableB(common.Posts.Columns, durably) + common.OrReplaceMessage),
		read:     t.Render("SELECT r.* FROM " + unnestB([]string{"id"}) + ", LATERAL (SELECT " + common.MessageColumns + firstMessages("b.id", "", record.MaxMessages) + ") r"),
		take:     t.Render(putOff + " AND due + 0 <= {now} RETURNING id"),
		postpone: t.Render(putOff),
		discard: t.Render("WITH found AS MATERIALIZED (" + locked("r.id, r.token IN (SELECT unnest(?::bytea[])) AS unchanged") + " WHERE true" + durably + "), " +
			"deleted AS (DELETE FROM {inbox} WHERE id = ANY (ARRAY(SELECT id FROM found WHERE unchanged))) " +
			"UPDATE {inbox}" + common.Reopen + " WHERE id = ANY (ARRAY(SELECT id FROM found WHERE NOT unchanged))"),
		postApart: t.Render(apart + readsFreely),
		postIfNew: t.Render(apart + "CASE WHEN " + readsFreely + " THEN (SELECT 1 FROM {table} WHERE id = $1 AND part = 0) IS NULL" +
			" AND (SELECT 1" + firstMessages("$1", "", 1) + ") IS NULL END"),
	}
}

// array is the parameter for a list of keys or tokens.
func (t *tables) array(items [][]byte) any {
	return t.encodeArrays(common.Map(items, func(item []byte) []any { return []any{item} }))[0]
}

// Post implements dialect.Inbox.
func (t *tables) Post(db dialect.DB, messages []dialect.Message) ([]bool, error) {
	return common.Written(db, t.inbox.post, t.encodeArrays(common.Posts.Rows(messages)), messages, common.MessageToken)
}

// Messages implements dialect.Inbox.
func (t *tables) Messages(db dialect.DB, ids [][]byte) ([]dialect.StoredMessage, error) {
	return common.QueryMessages(db, t.inbox.read, t.array(ids))
}

// TakeMessages implements dialect.Inbox.
func (t *tables) TakeMessages(db dialect.DB, keys [][]byte, wait time.Duration) (map[string]bool, error) {
	taken, err := common.Query(db, dialect.Writes, t.inbox.take, []any{dialect.Millis(wait), t.array(keys)}, common.OneColumn[string])
	return common.SetOf(taken), err
}

// PostponeMessages implements dialect.Inbox.
func (t *tables) PostponeMessages(db dialect.DB, keys [][]byte, wait time.Duration) error {
	_, err := common.Exec(db, t.inbox.postpone, wait.Milliseconds(), t.array(keys))
	return err
}

// DiscardMessages implements dialect.Inbox.
func (t *tables) DiscardMessages(db dialect.DB, keys, tokens [][]byte) error {
	_, err := common.Exec(db, t.inbox.discard, t.array(tokens), t.array(keys))
	return err
}

// ReadsFreely implements dialect.Outbox.
func (*tables) ReadsFreely(tx dialect.DB) (bool, error) {
	answers, err := common.Query(tx, dialect.Reads, "SELECT "+readsFreely, nil, common.OneColumn[bool])
	return slices.Contains(answers, true), err
}

func postWith(tx dialect.DB, statement string, m dialect.Message) (posted bool, err error) {
	n, err := common.Exec(tx, statement, dialect.ID(m.Name), []byte(m.Job), []byte(m.Name), m.Token, m.Value)
	return n > 0, err
}

// PostApart implements dialect.Outbox.
func (t *tables) PostApart(tx dialect.DB, m dialect.Message) ([]byte, error) {
	if posted, err := postWith(tx, t.inbox.postApart, m); posted || err != nil {
		return nil, err
	}
	return t.Tables.PostApart(tx, m)
}

// PostIfNew implements dialect.Outbox.
func (t *tables) PostIfNew(tx dialect.DB, m dialect.Message) (bool, error) {
	return postWith(tx, t.inbox.postIfNew, m)
}
