// Package kills_test stops a checkout at every point, in a real process on real stores, and has retries finish it.
package kills_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/sqlstore"
)

const (
	childVariable = "GINONCE_TEST_CHILD_PLAN"
	// points is more than any checkout has. The first server runs one checkout for each, and stops it there.
	points = 44
)

// plan is what the first server is to do.
type plan struct {
	Redis       string
	Database    sqltest.Database
	Provider    string
	Story, Name string
	Fails       bool // the write or effect at the point fails, instead of waiting there
}

func TestMain(m *testing.M) {
	if text := os.Getenv(childVariable); text != "" {
		var p plan
		must(json.Unmarshal([]byte(text), &p))
		p.beFirstServer()
		return
	}
	sqltest.Main(m)
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func (p plan) order(point int) string { return fmt.Sprint(p.Name, "-", point) }

// beFirstServer says how many checkouts have come to their point, and lets them go on when it has read a line.
func (p plan) beFirstServer() {
	var store once.Store
	var err error
	if quiet := slog.New(slog.DiscardHandler); p.Redis != "" {
		store, err = redis.Open(context.Background(), p.Redis, redis.WithLogger(quiet))
	} else {
		var db *sql.DB
		db, err = sql.Open(p.Database.Driver, p.Database.DSN)
		must(err)
		db.SetMaxOpenConns(16)
		db.SetMaxIdleConns(16)
		store, err = sqlstore.Open(context.Background(), db, sqlstore.WithLogger(quiet), sqlstore.WithTimeout(redistest.Patience))
	}
	must(err)
	stops := stopAtPoints(store, p)
	router := (&shop{plan: p, first: true, point: stops.point}).router(store)
	var checkouts sync.WaitGroup
	for point := range points {
		checkouts.Go(func() {
			checkOut(router, p.order(point), "old")
			stops.arrive(p.order(point))
		})
	}
	stops.arrived.Wait()
	fmt.Println(stops.stopped.Load())
	bufio.NewScanner(os.Stdin).Scan()
	close(stops.goOn)
	checkouts.Wait()
	fmt.Println("ended")
}

func TestACheckoutIsStoppedEverywhere(t *testing.T) {
	t.Run("Redis", func(t *testing.T) {
		t.Parallel()
		r := testkit.Real(t)
		tellEachStory(t, plan{Redis: r.URL}, r.Records, nil)
	})
	sqltest.Each(t, "^(PostgreSQL|MySQL)$", func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 12)
		d.Exec(t, db, "CREATE TABLE orders (name VARCHAR(100), n INTEGER)")
		d.Server = nil
		tellEachStory(t, plan{Database: d}, sqltest.Open(t, db).Records, db)
	})
}

func tellEachStory(t *testing.T, p plan, store once.Store, db *sql.DB) {
	for _, p.Story = range []string{"paid", "refunded", "declined", "deployed"} {
		for _, trouble := range []string{"killed", "paused", "failing"} {
			t.Run(p.Story+", "+trouble, func(t *testing.T) {
				provider := &provider{answers: map[string]int{}, effects: map[string]int{}}
				server := httptest.NewServer(provider)
				defer server.Close()
				defer http.DefaultClient.CloseIdleConnections()
				p.Provider, p.Name, p.Fails = server.URL, rand.Text(), trouble == "failing"
				p.run(t, store, trouble)

				for point := range points {
					order := p.order(point)
					orders := fmt.Sprint(provider.net(order, "order", "cancel"))
					if db != nil {
						orders = p.Database.Column(t, db, "SELECT sum(n) FROM orders WHERE name = ?", order)[0]
					}
					assert.Equal(t, []any{"1", 1, 1}, []any{orders, provider.net(order, "charge", "refund"), provider.net(order, "mail", "")}, "point %d", point)
				}
			})
		}
	}
}

func (p plan) run(t *testing.T, store once.Store, trouble string) {
	text, err := json.Marshal(p)
	require.NoError(t, err)
	child := redistest.StartChild(t, childVariable+"="+string(text))
	var stopped int
	_, err = fmt.Sscan(child.Hear(), &stopped)
	require.NoError(t, err)
	require.True(t, 12 < stopped && stopped < points, "%d checkouts have met their point", stopped)
	switch trouble {
	case "killed":
		child.End()
	case "paused":
		redistest.Pause(t, child.Process)
	}

	router := (&shop{plan: p, point: func(string) error { return nil }}).router(store)
	retry := func() {
		testkit.Crowd(points, func(point int) bool {
			for range 5 { // it waits for the lease, and may take one try to finish undoing
				if checkOut(router, p.order(point), "new") == http.StatusCreated {
					return true
				}
			}
			t.Errorf("retries do not finish the checkout that was stopped at point %d", point)
			return false
		})
	}
	retry()
	if trouble == "paused" {
		redistest.Resume(t, child.Process)
		child.Say("")
		require.Equal(t, "ended", child.Hear())
		retry()
	}
}
