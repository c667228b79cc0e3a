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

	"github.com/ginonce/ginonce/internal/redistest"
	"github.com/ginonce/ginonce/internal/testkit"
	"github.com/ginonce/ginonce/middleware"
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

func start(t *testing.T, url string) copyOfShop {
	reader, writer := io.Pipe()
	ctx, stop := context.WithCancel(t.Context())
	done := testkit.Go(func() error {
		defer func() { _ = writer.Close() }()
		return run(ctx, config{addr: "127.0.0.1:0", admin: "127.0.0.1:0", redisURL: url, delay: 20 * time.Millisecond}, writer)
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
	copies := []copyOfShop{start(t, server.URL()), start(t, server.URL())}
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

func TestTheOperatorsCalls(t *testing.T) {
	r := testkit.Embedded(t)
	c := start(t, r.URL)
	transfer := func() testkit.Response {
		return send("POST", c.shop+"/transfers", `{"to":"bob","amount":5}`, "Idempotency-Key", "t-1")
	}
	r.Client.Set(t.Context(), "shop:ledger", "broken", 0)
	assert.Equal(t, http.StatusBadGateway, transfer().Status)
	r.Client.Del(t.Context(), "shop:ledger")
	assert.Contains(t, send("GET", c.admin+"/metrics", "").Body, `ginonce_records_in_doubt_total{label="POST /transfers"} 1`)

	record := c.admin + "/records/" + regexp.MustCompile(`http:\w{32}`).FindString(send("GET", c.admin+"/doubts", "").Body)
	assert.Contains(t, send("GET", record, "").Body, "the handler answered 502")
	assert.Equal(t, http.StatusOK, send("PUT", record, `{"status":201,"body":{"by":"hand"}}`).Status)
	assert.JSONEq(t, `{"by":"hand"}`, transfer().Body)
	assert.Equal(t, http.StatusOK, send("DELETE", record, "").Status)
	assert.Equal(t, http.StatusNotFound, send("GET", record, "").Status)

	email := func() testkit.Response { return send("POST", c.shop+"/emails", `{"to":"bob"}`) }
	email()
	refusal := email()
	refusal.Refused(t, http.StatusConflict, middleware.CoolingDown)
	assert.Equal(t, http.StatusBadRequest, send("DELETE", c.admin+"/locks/stock", "").Status)
	assert.Equal(t, http.StatusOK, send("DELETE", c.admin+"/locks/"+refusal.Problem().ID, "").Status)
	assert.Equal(t, http.StatusAccepted, email().Status)
}

func TestTheOperatorsCallsStayOnLoopback(t *testing.T) {
	assert.ErrorContains(t, run(t.Context(), config{admin: ":0"}, io.Discard), "no loopback address")
}
