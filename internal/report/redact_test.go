package report

import (
	"bytes"
	"errors"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		`Post "https://ann:pw@bank.test/pay?key=k#f": EOF`:   `Post "https://bank.test/pay": EOF`,
		`Get "https://bank.test?q=a \"b\"&key=k": EOF`:       `Get "https://bank.test": EOF`,
		`Get "/pay?key=k": unsupported protocol scheme ""`:   `Get "/pay": unsupported protocol scheme ""`,
		`GET https://bank.test/a?f={"a":1}&key=k: 502`:       `GET https://bank.test/a: 502`,
		`POST bank.test/pay?key=k failed`:                    `POST bank.test/pay failed`,
		`(http://[::1]:80/?key=k), then http://t@b/?key=k.`:  `(http://[::1]:80/), then http://b/.`,
		`{"url":"https:\/\/u:p@b.test\/?key=k","code":5}`:    `{"url":"https:\/\/b.test\/","code":5}`,
		`dial redis://:p@ss@a:6379,redis://:pw@b:6379`:       `dial redis://a:6379,redis://b:6379`,
		`parse "postgres://ann:p/w?d@db/shop?password=pw"`:   `parse "postgres://db/shop"`,
		"https://a.test/?key=k\nhttps://b.test/?key=k\nlast": "https://a.test/\nhttps://b.test/\nlast",
	} {
		assert.Equal(t, want, Redact(text))
		assert.Equal(t, want, Redact(want))
	}
	for _, text := range []string{
		"", "why? ask ann@shop.test", "https://shop.test:8443/users/ann@shop.test", "is it https://shop.test/a? No",
		`{"url":"https://shop.test","to":"ann@shop.test"}`, "SELECT a / ? FROM t WHERE b = ?", "bad \xff byte?",
	} {
		assert.Equal(t, text, Redact(text))
	}
}

func TestTheLogRedactsFailuresAndNotIDs(t *testing.T) {
	var log bytes.Buffer
	r, url := New(), "https://bank.test/?key=k"
	r.Logger = slog.New(slog.NewJSONHandler(&log, nil))
	r.Log(Each, slog.LevelError, "it failed", "id", url, "error", errors.New(url), "cause", url, "panic", []string{url})
	assert.Contains(t, log.String(), `"id":"https://bank.test/?key=k","error":"https://bank.test/","cause":"https://bank.test/","panic":"[https://bank.test/]"`)
}
