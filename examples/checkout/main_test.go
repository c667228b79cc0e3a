package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/component/once/oncetest"
	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestTheBooksBalanceAfterEveryCrash(t *testing.T) {
	overdue := terms{payWithin: 0, askEvery: time.Hour}
	for name, path := range map[string]struct {
		item, method string
		terms        terms
		// CrashEverywhere waits for nothing, so the bank decides after it has been asked, or has refused to withdraw.
		decidesAfter, status string
		cause                error // of the abort
	}{
		"paid later":             {inStock, transfer, usualTerms, "get", paid, nil},
		"failed later":           {inStock, transfer, usualTerms, "get", failed, errUnpaid},
		"declined":               {inStock, expiredCard, usualTerms, "", "", errUnpaid},
		"overdue, and withdrawn": {inStock, transfer, overdue, "", "", errUnpaid},
		"overdue, and then paid": {inStock, debit, overdue, "withdraw", paid, errUnpaid},
		"sold out":               {soldOut, card, usualTerms, "", "", errSoldOut},
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, stage.WithStore(t.Context(), schema, nil, func(db *sql.DB, store *sqlstore.Store) error {
				outside := newStandIn()
				newOrder := func(*testing.T) Order {
					order := Order{ID: rand.Text(), Item: path.item, Method: path.method, Cents: prices[path.item]}
					outside.setHook(order.ID, func(call string) error {
						if call == path.decidesAfter {
							outside.decide(order.ID, path.status)
						}
						return nil
					})
					return order
				}
				checkout := newShop(store, outside, outside, path.terms).checkout
				oncetest.CrashEverywhere(t, store, checkout, newOrder, func(t *testing.T, order Order, _ string, err error) {
					require.ErrorIs(t, err, path.cause)
					books, err := booksOf(t.Context(), db, outside, order.ID)
					require.NoError(t, err)
					assert.Equal(t, balanced(order.Item, path.cause == nil), books)
				})
				return nil
			}))
		})
	}
}

func TestDemo(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo(t.Context(), &out))
	assert.Regexp(t, `comes twice +charge, get, get, ship +202 +200 +1 +100 +1`, out.String())
	assert.Regexp(t, `before the job waits +charge, get, get, ship +202 +200 +1 +100 +1`, out.String())
	assert.Regexp(t, `stock was released .*withdraw, get, refund +202 +410 +0 +0 +0`, out.String())
}

func TestTheRoutesKeepAnOrderToItsFirstInput(t *testing.T) {
	try := func(s *site) error {
		for _, request := range []struct {
			method, path string
			body         gin.H
			want         int
		}{
			{http.MethodGet, "/orders/1", nil, 404},
			{http.MethodPost, "/hooks/bank", gin.H{"order": "1"}, 200},
			{http.MethodPost, "/orders/1", gin.H{"item": "piano"}, 400},
			{http.MethodPost, "/orders/1", gin.H{"item": inStock, "method": expiredCard}, 410},
			{http.MethodPost, "/orders/1", gin.H{"item": inStock, "method": transfer}, 202},
			{http.MethodPost, "/orders/1", gin.H{"item": inStock, "method": transfer}, 202},
			{http.MethodPost, "/orders/1", gin.H{"item": inStock, "method": card}, 422},
			{http.MethodPost, "/provider/decide?order=1&status=paid", nil, 200},
		} {
			status, _, err := stage.Call(t.Context(), request.method, s.url+request.path, request.body)
			require.NoError(t, err)
			require.Equal(t, request.want, status, request)
		}
		_, err := s.checkout.Result(t.Context(), s.store, "1", once.WithWait(time.Minute))
		require.NoError(t, err)
		books, err := booksOf(t.Context(), s.db, s.outside, "1")
		assert.Equal(t, balanced(inStock, true), books)
		return err
	}
	require.NoError(t, stage.WithStore(t.Context(), schema, nil, func(db *sql.DB, store *sqlstore.Store) error {
		return withSite(db, store, "127.0.0.1:0", usualTerms, try)
	}))
}

func TestUnfinishedLeavesAJobInEachState(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	ended := testkit.Go(func() error {
		return errors.Join(serve(ctx, "127.0.0.1:0", true, out), out.Close())
	})
	var console string
	for lines, found := bufio.NewScanner(printed), false; !found && lines.Scan(); {
		console, found = strings.CutPrefix(lines.Text(), "Console: ")
	}
	go func() { _, _ = io.Copy(io.Discard, printed) }()
	for id, want := range map[string]string{
		"checkout:A-1001": `"state":"done"`, "checkout:A-1002": `"state":"aborted"`, "checkout:A-1003": `"actions":["settle","cancel","retry"]`,
		"checkout:A-1005": "why_not_cancel", "checkout:A-1006": `"name":"charge","state":"running"`, "checkout:A-1007": `"state":"waiting"`,
		"checkout:D-5": "not paid in time", "checkout:D-6": "the payment has failed", "checkout:D-7": "declined",
		"voucher:V-2001": "needs_person",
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
