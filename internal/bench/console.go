package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/console"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
)

func (b *bench) consoles() {
	defer muteLog()()
	onSQL := func(d sqltest.Database) once.Store {
		_, store := b.openSQL(d)
		return store
	}
	b.pages("Redis", b.open(redistest.Start(b).URL()), few/2, 10*few)
	b.pages("PostgreSQL", onSQL(sqltest.StartPostgreSQL(b).NewDatabase(b)), few/2, 10*few)
	b.pages("MySQL", onSQL(sqltest.StartMySQL(b).NewDatabase(b)), few/2)
	b.pages("SQLite", onSQL(sqltest.NewSQLite(b, sqliteInWAL)), few/2)
}

// pages times the console among each count of records in doubt, and as many jobs that are due.
func (b *bench) pages(name string, store once.Store, counts ...int) {
	ctx, handler := context.Background(), console.New(store, func(*http.Request) (string, bool) { return "bench", true })
	job := once.Define("sizes", func(context.Context, []item) (bool, error) { return true, nil })
	addresses := []string{"/", "/jobs?name=sizes", "/record?id=0"}
	for _, size := range []int{small, medium, storedLimit} {
		items, _ := b.document(size)
		b.Check(job.Start(ctx, store, fmt.Sprint("of-", size), items))
		addresses = append(addresses, "/input?id="+job.RecordID(fmt.Sprint("of-", size)))
	}
	stored := 0
	for _, count := range counts {
		var callers errgroup.Group
		for callers.SetLimit(sqlCrowd); stored < count; stored++ {
			key := strconv.Itoa(stored)
			callers.Go(func() error {
				_, _ = once.Do(ctx, store, key, func(context.Context) (int, error) { return 0, errors.ErrUnsupported })
				return job.Start(ctx, store, key, nil)
			})
		}
		b.Check(callers.Wait())
		for _, address := range addresses {
			fmt.Printf("%s among %d: %s %.1f ms\n", name, 2*count, address, b.median(func() {
				page := httptest.NewRecorder()
				if handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, address, nil)); page.Code != http.StatusOK {
					b.Fatalf("%s: status %d", address, page.Code)
				}
			}))
		}
	}
}
