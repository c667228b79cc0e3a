package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// orReplaceMessage always changes the row, which then counts as two whatever the client's settings.
var orReplaceMessage = " ON DUPLICATE KEY UPDATE " + common.ReplaceMessage("%s", "VALUES(%s)", "posted + 1")

// Post implements dialect.Inbox. Unless all the rows are new, a query says which are first. It
// misses one that is discarded in between; a transaction would let a server that pauses hold the rows.
func (t *tables) Post(db dialect.DB, messages []dialect.Message) ([]bool, error) {
	var args, keys []any
	for _, m := range messages {
		key := m.Key()
		args, keys = append(args, key, []byte(m.Job), []byte(m.Name), m.Wait.Milliseconds(), m.Token, m.Token, m.Value), append(keys, key)
	}
	post := t.Render("INSERT INTO {inbox} VALUES " + common.Repeat("(?, ?, ?, {now} + ?, ?, ?, {micros}, {micros}, ?)", len(messages)) + orReplaceMessage)
	return dialect.Run(db, dialect.Writes, func(ctx context.Context, conn dialect.Conn) ([]bool, error) {
		if n, err := common.Count(ctx, conn, post, args...); err != nil || n == len(messages) {
			return slices.Repeat([]bool{true}, len(messages)), err
		}
		openers := t.Render("SELECT opener FROM {inbox} WHERE id IN (" + common.Repeat("?", len(keys)) + ")")
		return common.Written(dialect.On(ctx, conn), openers, keys, messages, common.MessageToken)
	})
}

// Messages implements dialect.Inbox. It reads many ranges under one limit, and goes on from the job at which that was reached.
func (t *tables) Messages(db dialect.DB, ids [][]byte) ([]dialect.StoredMessage, error) {
	return dialect.Run(db, dialect.Reads, func(ctx context.Context, conn dialect.Conn) (all []dialect.StoredMessage, _ error) {
		for rest := ids; len(rest) > 0; {
			page := rest[:min(len(rest), dialect.PageSize)]
			limit := record.MaxMessages + 2*(len(page)-1)
			statement := t.Render(fmt.Sprint("SELECT ", common.MessageColumns, " FROM {inbox}", t.ByKey, " WHERE ", common.InRanges(len(page)), " ORDER BY id LIMIT ", limit))
			found, err := common.QueryMessages(dialect.On(ctx, conn), statement, slices.Concat(common.Map(page, func(id []byte) []any {
				return []any{id, common.AfterMessages(id)}
			})...)...)
			if err != nil {
				return nil, err
			}
			for _, id := range page {
				n := 0
				for n < len(found) && strings.HasPrefix(found[n].Key, string(id)) {
					n++
				}
				if limit -= n; limit == 0 && n < record.MaxMessages { // it may have more
					break
				}
				all, found, rest = append(all, found[:min(n, record.MaxMessages)]...), found[n:], rest[1:]
			}
		}
		return all, nil
	})
}

// Joined implements dialect.Outbox.
func (*tables) Joined(tx dialect.Conn) dialect.Conn { return inlining{tx} }

// ReadsFreely implements dialect.Outbox. A transaction cannot be asked for its level. At the highest its reads lock, and at the lowest they are dirty.
func (*tables) ReadsFreely(dialect.DB) (bool, error) { return false, nil }
