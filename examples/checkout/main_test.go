package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once/oncetest"
	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	if stage.IsCopy(new(settings)) {
		main()
		return
	}
	testkit.Main(m)
}

func TestTheBooksBalanceAfterEveryCrash(t *testing.T) {
	outside := newProvider()
	server := httptest.NewServer(outside)
	defer server.Close()
	require.NoError(t, withShop(t.Context(), settings{Database: filepath.Join(t.TempDir(), "shop.db"), Provider: server.URL}, func(shop *shop) error {
		crash := func(item, trouble string, s script, cause error) {
			t.Run(item+", "+trouble, func(t *testing.T) {
				newOrder := func(*testing.T) Order {
					order := Order{ID: rand.Text(), Item: item, Cents: 100}
					outside.misbehave(order.ID, s)
					return order
				}
				oncetest.CrashEverywhere(t, shop.store, shop.checkout, newOrder, func(t *testing.T, order Order, _ string, err error) {
					require.ErrorIs(t, err, cause)
					books, err := booksOf(t.Context(), shop, outside, order)
					require.NoError(t, err)
					assert.Equal(t, balanced(order, endingAfter(cause)), books)
				})
			})
		}
		forgetful := script{"charge": {forgetsKey, forgetsKey}, "ship": {forgetsKey, forgetsKey}} // so that no replay hides a repeat
		crash(inStock, "no replays", forgetful, nil)
		crash(soldOut, "no replays", forgetful, errSoldOut)
		for _, day := range badDays {
			crash(day.item, day.trouble, day.script, day.cause)
		}
		return nil
	}))
}

func TestDemo(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), flags{demo: true}, &out))
	assert.Regexp(t, `book +killed after charge +look-up, ship +done +1 +100 +1`, out.String())
	assert.Regexp(t, `lamp +killed after refund +refund, release +aborted +0 +0 +0`, out.String())
	assert.Regexp(t, `the key forgotten +reserve, charge, look-up, charge, look-up, ship +done +1 +100 +1`, out.String())
	assert.Regexp(t, `a decline is lost +reserve, charge, look-up, release +aborted +0 +0 +0`, out.String())
}

func TestUnfinishedLeavesAJobInEachState(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	ended := testkit.Go(func() error {
		return errors.Join(run(ctx, flags{unfinished: true, addr: "127.0.0.1:0"}, out), out.Close())
	})
	var console string
	for lines, found := bufio.NewScanner(printed), false; !found && lines.Scan(); {
		console, found = strings.CutPrefix(lines.Text(), "Console: ")
	}
	go func() { _, _ = io.Copy(io.Discard, printed) }()
	for id, want := range map[string]string{
		"checkout:A-1001": `"state":"done"`, "checkout:A-1002": `"state":"aborted"`, "checkout:A-1003": `"actions":["settle","cancel","retry"]`,
		"checkout:A-1005": "why_not_cancel", "checkout:A-1006": `"name":"charge","state":"running"`, "voucher:V-2001": "needs_person",
		"voucher:V-2002": `"name":"undo:issue","state":"in_doubt"`, "invoice:I-3001": `"unserved":true`, "gift:G-4001": "a secret that this server lacks",
	} {
		redistest.Await(t, id+" has "+want, func() bool {
			return strings.Contains(testkit.Send(http.DefaultClient, testkit.Request(http.MethodGet, console+"record?id=job:"+id, "")).Body, want)
		})
	}
	http.DefaultClient.CloseIdleConnections()
	interrupt()
	require.NoError(t, testkit.Receive(t, ended))
}
