package sqlite

import (
	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// Post implements dialect.Inbox.
func (t *tables) Post(db dialect.DB, messages []dialect.Message) ([]bool, error) {
	if len(messages) == 1 { // its value may be too large for JSON
		return common.Written(db, t.postOne, common.Posts.Row(messages[0]), messages, common.MessageToken)
	}
	return common.Written(db, t.postSet, asJSON(common.Posts.Rows(messages)), messages, common.MessageToken)
}

func (t *tables) writeInbox() {
	one := "(SELECT " + common.ListColumns(common.Posts.Columns, func(_ int, column string, _ bool) string { return "? AS " + column }) + ")"
	t.postOne = t.Render(common.PostFromB + one + " WHERE true" + common.OrReplaceMessage)
	t.postSet = t.Render(common.PostFromB + tableB(common.Posts.Columns) + " WHERE true" + common.OrReplaceMessage)
}

// ReadsFreely implements dialect.Outbox. It makes tx the one writer: after a read, that fails if another has written.
func (t *tables) ReadsFreely(tx dialect.DB) (bool, error) {
	_, err := common.Exec(tx, t.Render("DELETE FROM {inbox} WHERE false"))
	return true, err
}
