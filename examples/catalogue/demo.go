package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/examples/internal/stage"
)

const editsEach = 50

var products = []string{"cup", "pot", "tea"}

// demo edits each product many times. It fails unless the search engine ends up with the last edit of each.
func demo(ctx context.Context, out io.Writer) error {
	return withSite(ctx, "127.0.0.1:0", 500*time.Millisecond, func(s site) error {
		for edit := 1; edit <= editsEach; edit++ {
			for _, id := range products {
				status, _, err := stage.Call(ctx, http.MethodPut, s.url+"/products/"+id, gin.H{"name": nameAfter(edit, id)})
				if status != http.StatusNoContent {
					return errors.Join(fmt.Errorf("an edit got %d", status), err)
				}
			}
		}
		if err := s.awaitRuns(ctx); err != nil {
			return err
		}

		var stale error
		got, table := s.engine.contents(), tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
		fmt.Fprintln(table, "job\tkey\tstarts\truns\tthe search engine has")
		for _, id := range products {
			fmt.Fprintf(table, "reindex\t%s\t%d\t%d\t%s\n", id, editsEach, got.Indexed[id], got.Names[id])
			if got.Names[id] != nameAfter(editsEach, id) {
				stale = fmt.Errorf("the last edit of %s was lost", id)
			}
		}
		fmt.Fprintf(table, "sitemap\tall\t%d\t%d\t%s\n", editsEach*len(products), got.SitemapPuts, got.Sitemap)
		if !slices.Equal(got.Sitemap, products) {
			stale = errors.New("the sitemap lacks a product")
		}
		return errors.Join(table.Flush(), stale)
	})
}

func nameAfter(edit int, id string) string { return fmt.Sprintf("%s, edit %d", id, edit) }

// awaitRuns returns once no run is left.
func (s site) awaitRuns(ctx context.Context) error {
	patiently := once.WithWait(time.Minute)
	for _, id := range products {
		if _, err := s.reindex.Result(ctx, s.store, id, patiently); err != nil {
			return err
		}
	}
	_, err := s.sitemap.Result(ctx, s.store, "all", patiently)
	return err
}
