// Wallet moves money between accounts, with each request's record in the transfer's own
// transaction. With -demo it kills its server in the middle of transfers, and shows the books.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/ginonce/ginonce/examples/internal/stage"
)

// settings are those of a server.
type settings struct {
	Database  string
	Books     string // keeps one run's rows from another's
	Unguarded bool
}

func main() {
	stage.Main("wallet", func(ctx context.Context) error {
		s := settings{Books: "main"}
		if stage.IsCopy(&s) {
			return withWallet(ctx, s, func(w *wallet) error { return stage.ServeAsCopy(w.router()) })
		}
		isDemo := flag.Bool("demo", false, "kill the server during transfers, retry them, print the books and exit")
		addr := flag.String("addr", "127.0.0.1:8080", "`address` to serve on")
		flag.StringVar(&s.Database, "db", "", "postgres://... or mysql://... `URL`, or an SQLite file (default a temporary one)")
		flag.Parse()
		if s.Database == "" {
			dir, err := os.MkdirTemp("", "wallet")
			if err != nil {
				return err
			}
			defer func() { _ = os.RemoveAll(dir) }()
			s.Database = filepath.Join(dir, "wallet.db")
		}
		if *isDemo {
			return demo(ctx, s.Database, os.Stdout)
		}
		return withWallet(ctx, s, func(w *wallet) error { return serve(ctx, *addr, w, os.Stdout) })
	})
}

func serve(ctx context.Context, addr string, w *wallet, out io.Writer) error {
	url, stop, err := stage.Listen(addr, w.router())
	if err != nil {
		return err
	}
	fmt.Fprintf(out, `Send the first twice, and then look:

  curl -i %[1]s/transfers -H 'X-User: ann' -H 'Idempotency-Key: t-1' --json '{"to":"bob","amount":5}'
  curl %[1]s/books

`, url)
	<-ctx.Done()
	return stop()
}
