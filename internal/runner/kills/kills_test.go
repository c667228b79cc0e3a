// Package kills_test stops a checkout at every point, in a real process on real stores, and has retries or workers end it.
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

	"github.com/gin-gonic/gin"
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
	points = 48
	// atOnce is how many checkouts may be on the way to their point. One whose lease lapses there never comes to it.
	atOnce = 4
)

// The troubles of the first server.
const (
	killed  = "killed"
	paused  = "paused"
	failing = "failing" // the write or effect at the point fails
	cutOff  = "cut off" // every write from the point on fails
)

// plan is what the first server is to do.
type plan struct {
	Redis       string
	Database    sqltest.Database
	Provider    string
	Story, Name string
	Job         string // "Do" or "Run" if the checkout is a job
	Trouble     string
}

func TestMain(m *testing.M) {
	gin.SetMode(gin.TestMode)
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
		store, err = sqlstore.Open(context.Background(), db, sqlstore.WithLogger(quiet), sqltest.Patient)
	}
	must(err)
	stops := stopAtPoints(store, p)
	shop := &shop{plan: p, first: true, point: stops.effect}
	router := shop.router(store)
	if p.Job != "" {
		router = shop.jobRouter(store, shop.defineJob())
	}
	var checkouts sync.WaitGroup
	for point := range points {
		stops.onTheWay <- struct{}{}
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

func onEachStore(t *testing.T, test func(*testing.T, plan, once.Store, *sql.DB)) {
	t.Run("Redis", func(t *testing.T) {
		t.Parallel()
		r := testkit.Real(t, testkit.Patient)
		test(t, plan{Redis: r.URL}, r.Records, nil)
	})
	sqltest.Each(t, "^(PostgreSQL|MySQL)$", func(t *testing.T, d sqltest.Database) {
		db := d.Connect(t, 12)
		d.Exec(t, db, "CREATE TABLE orders (name VARCHAR(100), n INTEGER)")
		d.Server = nil
		test(t, plan{Database: d}, sqltest.Open(t, db, sqltest.Patient).Records, db)
	})
}

func TestACheckoutIsStoppedEverywhere(t *testing.T) { onEachStore(t, tellEachStory) }

func tellEachStory(t *testing.T, p plan, store once.Store, db *sql.DB) {
	for _, p.Story = range []string{"paid", "refunded", "declined", "deployed"} {
		for _, p.Trouble = range []string{killed, paused, failing} {
			t.Run(p.Story+", "+p.Trouble, func(t *testing.T) {
				books := p.openBooks(t, db)
				p.run(t, store)
				for point := range points {
					assert.Equal(t, "1 1 1", books(point, "mail"), "point %d", point)
				}
			})
		}
	}
}

// openBooks gives the plan a name and a provider. It returns a reader of a checkout's net orders, net charges, and last effects.
func (p *plan) openBooks(t *testing.T, db *sql.DB) func(point int, last string) string {
	provider := &provider{answers: map[string]int{}, effects: map[string]int{}}
	server := httptest.NewServer(provider)
	t.Cleanup(server.Close)
	p.Provider, p.Name = server.URL, rand.Text()
	return func(point int, last string) string {
		order := p.order(point)
		orders := fmt.Sprint(provider.net(order, "order", "cancel"))
		if db != nil {
			orders = p.Database.Column(t, db, "SELECT coalesce(sum(n), 0) FROM orders WHERE name = ?", order)[0]
		}
		return fmt.Sprint(orders, " ", provider.net(order, "charge", "refund"), provider.net(order, last, ""))
	}
}

// stopFirstServer returns once that has met its trouble. If it is only paused, wake has it go on to the end.
func (p plan) stopFirstServer(t *testing.T) (wake func()) {
	text, err := json.Marshal(p)
	require.NoError(t, err)
	child := redistest.StartChild(t, childVariable+"="+string(text))
	var stopped int
	_, err = fmt.Sscan(child.Hear(), &stopped)
	require.NoError(t, err)
	require.True(t, 12 < stopped && stopped < points, "%d checkouts have met their point", stopped)
	switch p.Trouble {
	case killed:
		child.End()
	case paused:
		redistest.Pause(t, child.Process)
	}
	return func() {
		redistest.Resume(t, child.Process)
		child.Say("")
		require.Equal(t, "ended", child.Hear())
	}
}

func (p plan) run(t *testing.T, store once.Store) {
	wake := p.stopFirstServer(t)
	router := (&shop{plan: p, point: func(string) error { return nil }}).router(store)
	retry := func() {
		testkit.Crowd(points, func(point int) bool {
			for range 5 { // it waits for the lease, and may take one try to finish undoing
				if checkOut(router, p.order(point), "new").Code == http.StatusCreated {
					return true
				}
			}
			t.Errorf("retries do not finish the checkout that was stopped at point %d", point)
			return false
		})
	}
	retry()
	if p.Trouble == paused {
		wake()
		retry()
	}
}
