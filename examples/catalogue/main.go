// Catalogue keeps a search index and a sitemap up to date with its products. A burst of edits collapses into a few runs,
// and the last edit is never lost. The code to copy is in catalogue.go.
//
// With -demo it sends such a burst at itself, and counts the runs.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/gin-gonic/gin"
	_ "modernc.org/sqlite"

	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/sqlstore"
)

func main() {
	isDemo := flag.Bool("demo", false, "send a burst of edits, print how often each job ran, and exit")
	addr := flag.String("addr", "127.0.0.1:8080", "`address` to serve on")
	flag.Parse()
	stage.Main("catalogue", func(ctx context.Context) error {
		if *isDemo {
			return demo(ctx, os.Stdout)
		}
		return serve(ctx, *addr, os.Stdout)
	})
}

// site is a catalogue that is up, with its stand-in search engine.
type site struct {
	*catalogue
	url    string
	engine *standIn
}

// withSite runs a catalogue until use returns. It then stops the server and the workers, and closes the store and the pool.
func withSite(ctx context.Context, addr string, quiet time.Duration, use func(site) error) error {
	return stage.WithStore(ctx, schema, nil, func(db *sql.DB, store *sqlstore.Store) error {
		engine := newStandIn()
		c := newCatalogue(db, store, engine, quiet)
		r := gin.New()
		r.PUT("/products/:id", c.putProduct)
		r.GET("/search", func(g *gin.Context) { g.JSON(http.StatusOK, engine.contents()) })

		url, stopServer, err := stage.Listen(addr, r)
		if err != nil {
			return err
		}
		stopWorkers := stage.Work(store, c.reindex, c.sitemap)
		return errors.Join(use(site{c, url, engine}), stopServer(), stopWorkers())
	})
}

func serve(ctx context.Context, addr string, out io.Writer) error {
	return withSite(ctx, addr, 10*time.Second, func(s site) error {
		fmt.Fprintf(out, `Edit a product, and look at the search engine. The sitemap follows 10 seconds after the last edit.

  curl -X PUT %[1]s/products/tea --json '{"name":"Green tea"}'
  curl %[1]s/search

`, s.url)
		<-ctx.Done()
		return nil
	})
}
