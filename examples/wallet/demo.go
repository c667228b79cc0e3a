package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/ginonce/ginonce/examples/internal/stage"
)

const amount = 10

// A scene is one transfer. Its client retries after the kill, or sends it twice if there is none.
var scenes = []string{afterDebit, afterCredit, afterCommit, ""}

// play is what one server did.
type play struct {
	applied  []int // how often each scene's transfer was
	balances map[string]int
}

func demo(ctx context.Context, database string, out io.Writer) error {
	var plays [2]play
	for i := range plays {
		s := settings{Database: database, Books: rand.Text(), Unguarded: i == 1}
		if err := withWallet(ctx, s, func(w *wallet) error { return plays[i].run(ctx, w) }); err != nil {
			return err
		}
	}
	var err error
	guarded, unguarded := plays[0], plays[1]
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "Ann sends Bob %d, and\twith ginonce\twithout\n", amount)
	for i, point := range scenes {
		what := "the server is killed " + point
		if point == "" {
			what = "she clicks twice"
		}
		fmt.Fprintf(table, "  %s\tapplied: %d\tapplied: %d\n", what, guarded.applied[i], unguarded.applied[i])
		if guarded.applied[i] != 1 {
			err = errors.Join(err, fmt.Errorf("%s: the guarded transfer was not applied exactly once", what))
		}
	}
	for _, name := range []string{"ann", "bob"} {
		fmt.Fprintf(table, "balance of %s\t%d\t%d\n", name, guarded.balances[name], unguarded.balances[name])
	}
	if guarded.balances["ann"]+guarded.balances["bob"] != firstBalance {
		err = errors.Join(err, errors.New("the books do not add up"))
	}
	return errors.Join(table.Flush(), err)
}

func (p *play) run(ctx context.Context, w *wallet) error {
	for _, point := range scenes {
		before := p.balances["bob"]
		request := stage.Request{Path: "/transfers", Key: rand.Text(), Body: fmt.Sprintf(`{"to":"bob","amount":%d}`, amount)}
		err := errors.Join(send(ctx, w.settings, request, point), send(ctx, w.settings, request, ""))
		if err == nil {
			p.balances, err = w.balances(ctx)
		}
		if err != nil {
			return err
		}
		p.applied = append(p.applied, (p.balances["bob"]-before)/amount)
	}
	_, err := w.db.ExecContext(ctx, w.db.SQL("DELETE FROM wallet_accounts WHERE books = ?"), w.Books)
	return err
}

// send starts a server for one request, and kills it at the point, or else after its answer.
func send(ctx context.Context, s settings, request stage.Request, point string) error {
	server, err := stage.StartCopy(ctx, s)
	if err != nil {
		return err
	}
	if point != "" {
		return server.KillAt(ctx, point, request)
	}
	defer server.Kill()
	_, err = server.Send(ctx, request)
	return err
}
