package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/sqlstore"
)

const schema = "CREATE TABLE products (id TEXT PRIMARY KEY, name TEXT)"

// Search is a search engine's client. Both calls overwrite, so they are safe to repeat.
type Search interface {
	Index(ctx context.Context, id, name string) error
	PutSitemap(ctx context.Context, ids []string) error
}

type catalogue struct {
	db      *sql.DB
	store   once.Store
	search  Search
	reindex *once.Job[string, bool]
	sitemap *once.Job[struct{}, bool]
}

// newCatalogue rebuilds the sitemap once there has been no edit for quiet.
func newCatalogue(db *sql.DB, store once.Store, search Search, quiet time.Duration) *catalogue {
	c := &catalogue{db: db, store: store, search: search}
	c.reindex = once.Define("reindex", c.index, once.Latest())
	c.sitemap = once.Define("sitemap", c.rebuild, once.Debounce(quiet, 5*time.Minute))
	return c
}

// index gets only the id, and reads the product itself. So it sees the last edit, whichever Start came last.
func (c *catalogue) index(ctx context.Context, id string) (bool, error) {
	var name string
	switch err := c.db.QueryRowContext(ctx, "SELECT name FROM products WHERE id = ?", id).Scan(&name); {
	case errors.Is(err, sql.ErrNoRows): // a job that returned this would be tried for ever
		return false, nil
	case err != nil:
		return false, err
	}
	return true, c.search.Index(ctx, id, name)
}

func (c *catalogue) rebuild(ctx context.Context, _ struct{}) (bool, error) {
	rows, err := c.db.QueryContext(ctx, "SELECT id FROM products ORDER BY id")
	if err != nil {
		return false, err
	}
	var ids []string
	for err == nil && rows.Next() {
		var id string
		err = rows.Scan(&id)
		ids = append(ids, id)
	}
	if err := errors.Join(err, rows.Err(), rows.Close()); err != nil {
		return false, err
	}
	return true, c.search.PutSitemap(ctx, ids)
}

// edit commits a change and its two jobs together, or none of them.
func (c *catalogue) edit(ctx context.Context, id, name string) error {
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // after Commit it does nothing
	if _, err := tx.ExecContext(ctx, "INSERT INTO products VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET name = excluded.name", id, name); err != nil {
		return err
	}
	joined := sqlstore.Join(ctx, tx)
	if err := c.reindex.Start(joined, c.store, id, id); err != nil {
		return err
	}
	if err := c.sitemap.Start(joined, c.store, "all", struct{}{}); err != nil {
		return err
	}
	return tx.Commit()
}

func (c *catalogue) putProduct(g *gin.Context) {
	var product struct {
		Name string `binding:"required"`
	}
	if g.BindJSON(&product) != nil {
		return
	}
	if err := c.edit(g.Request.Context(), g.Param("id"), product.Name); err != nil {
		_ = g.AbortWithError(http.StatusInternalServerError, err)
		return
	}
	g.Status(http.StatusNoContent)
}
