package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestDemo(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), config{demo: true, delay: 20 * time.Millisecond}, &out))
	assert.Contains(t, out.String(), "Redis is embedded")
	assert.Contains(t, out.String(), "charges: 1 ")
}

func TestDemoTwiceOnARealRedis(t *testing.T) {
	server := redistest.Start(t)
	for range 2 {
		var out strings.Builder
		require.NoError(t, run(t.Context(), config{demo: true, redisURL: server.URL(), delay: time.Millisecond}, &out))
		assert.NotContains(t, out.String(), "embedded")
	}
}

// copyOfShop is a running shop.
type copyOfShop struct{ shop, admin string }

func start(t *testing.T, url string, unfinished bool) copyOfShop {
	reader, writer := io.Pipe()
	ctx, stop := context.WithCancel(t.Context())
	done := testkit.Go(func() error {
		defer func() { _ = writer.Close() }()
		return run(ctx, config{addr: "127.0.0.1:0", admin: "127.0.0.1:0", unfinished: unfinished, redisURL: url, delay: 20 * time.Millisecond}, writer)
	})
	t.Cleanup(func() {
		http.DefaultClient.CloseIdleConnections()
		stop()
		assert.NoError(t, testkit.Receive(t, done))
	})
	greeting, err := bufio.NewReader(reader).ReadString('\n')
	require.NoError(t, err)
	go func() { _, _ = io.Copy(io.Discard, reader) }()
	urls := regexp.MustCompile(`http://[\d.]+:\d+`).FindAllString(greeting, 2)
	return copyOfShop{urls[0], urls[1]}
}

func send(method, url, body string, header ...string) testkit.Response {
	return testkit.Send(http.DefaultClient, testkit.Request(method, url, body, append(header, "X-User", "ann")...))
}

func TestTwoCopiesShareTheirBooksAndExcludeEachOther(t *testing.T) {
	server := redistest.Start(t)
	copies := []copyOfShop{start(t, server.URL(), false), start(t, server.URL(), false)}
	testkit.Crowd(50, func(i int) any {
		shop := copies[i%2].shop
		send("POST", shop+"/payments", `{"order_id":"A","amount":1}`)
		send("POST", shop+"/hooks/bank", `{"id":"evt"}`, "X-Bank-Token", "demo")
		send("POST", shop+"/emails", `{"to":"bob"}`)
		return send("POST", shop+"/checkout", `{"items":[{"sku":"tea","count":1}]}`)
	})
	assert.JSONEq(t, `{"ledger":{"\"ann\" paid for \"A\"":1},"outbox":{"bob":1},"events":{"evt":1},"stock":{"tea":0,"mug":40,"pot":40}}`,
		send("GET", copies[1].shop+"/books", "").Body)
}

func TestTheConsoleHasUnfinishedWork(t *testing.T) {
	c := start(t, testkit.Embedded(t).URL, true)
	redistest.Await(t, "Watch has counted it", func() bool {
		return strings.Contains(send("GET", c.admin+"/metrics", "").Body, "ginonce_records_unfinished 5")
	})
	assert.Contains(t, send("GET", c.admin+"/console/?note=A-1042", "").Body, `"matches":1`)

	rebound := testkit.Request("GET", c.admin+"/console/", "")
	rebound.Host = "evil.example:80"
	assert.Equal(t, http.StatusForbidden, testkit.Send(http.DefaultClient, rebound).Status)
}

func TestTheConsoleStaysOnLoopback(t *testing.T) {
	assert.ErrorContains(t, run(t.Context(), config{admin: ":0"}, io.Discard), "no loopback address")
}
