package middleware_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/middleware"
)

func TestByCode(t *testing.T) {
	verdict := middleware.ByCode("meta.code", map[string]middleware.Verdict{
		"0": middleware.Done, "7": middleware.Rejected, "busy": middleware.NotStarted, "9007199254740993": middleware.Done, "": middleware.Done,
	})
	for body, want := range map[string]middleware.Verdict{
		`{"meta":{"code":0}}`: middleware.Done, `{"meta": {"code": "0" }}`: middleware.Done, `{"meta":{"code":7},"code":0}`: middleware.Rejected,
		`{"meta":{"code":"b\u0075sy"}}`: middleware.NotStarted, `{"meta":{"code":9007199254740993}}`: middleware.Done,
		`{"meta":{"code":9007199254740992}}`: middleware.InDoubt, `{"meta":{"code":null}}`: middleware.InDoubt, `{"meta":{}}`: middleware.InDoubt,
		`{"meta":7}`: middleware.InDoubt, `{"meta":{"code":0}`: middleware.InDoubt, ``: middleware.InDoubt, `null`: middleware.InDoubt,
	} {
		assert.Equal(t, want, verdict(nil, 200, []byte(body)), body)
	}
	for _, status := range []int{302, 400, 429, 500} {
		assert.Equal(t, middleware.ByStatus(status), verdict(nil, status, []byte(`{"meta":{"code":0}}`)))
	}
	assert.Panics(t, func() { middleware.ByCode("a..b", map[string]middleware.Verdict{"0": middleware.Done}) })
	assert.Panics(t, func() { middleware.ByCode("code", nil) })
}
