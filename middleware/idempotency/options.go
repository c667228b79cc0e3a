package idempotency

import (
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
)

const (
	webhookRetention = 7 * 24 * time.Hour
	// responseCeiling keeps a record well under the 512 MiB that a Redis string holds.
	responseCeiling = 128 << 20
)

// Option configures a guard.
type Option struct{ apply func(*settings) }

type settings struct {
	guard.Guard
	records     *record.Store
	work        record.Work // of every request, before it has an id
	caller      *keys.Key   // nil for a webhook
	key         *keys.Key   // nil for the header
	fingerprint *keys.Key   // nil for none
	recovery    gin.HandlerFunc
	maxResponse int
	optional    bool
	webhook     bool
}

// WithKey takes the key from the request's own fields instead of the header.
func WithKey(parts ...by.Key) Option {
	return Option{func(s *settings) {
		s.Require(!s.webhook, "WithKey: a webhook's key is its event argument")
		s.key = s.join("WithKey", parts...)
	}}
}

// Optional lets a request without a key through unguarded, instead of answering 400.
func Optional() Option { return Option{func(s *settings) { s.optional = true }} }

// WithFingerprint chooses what must be the same in a retry. The default is
// [by.Request]; choose fields if retries carry a new timestamp or envelope id.
func WithFingerprint(parts ...by.Key) Option {
	return Option{func(s *settings) { s.fingerprint = s.join("WithFingerprint", parts...) }}
}

// WithRecover sets the handler that one retry runs when the first attempt is in
// doubt. It looks the work up, and writes a [middleware.Done] answer or calls
// [RunAgain]. Anything else leaves the record in doubt, and the client gets 500
// outcome_unknown. It runs alone, without the middleware that follows the guard.
func WithRecover(handler gin.HandlerFunc) Option {
	return Option{func(s *settings) {
		s.Require(handler != nil, "WithRecover: the handler is nil")
		s.recovery, s.work.Recovers = handler, true
	}}
}

// WithRetention sets how long an answer is kept. The default is 24 hours, and 7 days
// for [Webhook].
func WithRetention(d time.Duration) Option { return Option{func(s *settings) { s.work.Retention = d }} }

// WithDoubtRetention sets how long a record in doubt is kept. The default is 30 days.
func WithDoubtRetention(d time.Duration) Option {
	return Option{func(s *settings) { s.work.DoubtRetention = d }}
}

// WithMaxResponse sets the size of the largest body that is kept, up to 128 MiB. The
// default is 1 MiB. A larger one reaches the first client, and retries get 500
// response_not_kept.
func WithMaxResponse(n int) Option { return Option{func(s *settings) { s.maxResponse = n }} }

// WithLease sets how soon a dead server is noticed. The default is 10 seconds. The
// lease is renewed while the handler runs.
func WithLease(d time.Duration) Option { return Option{func(s *settings) { s.work.Lease = d }} }

// WithWait has a duplicate wait up to d for the first answer, instead of getting 409.
func WithWait(d time.Duration) Option { return Option{func(s *settings) { s.work.Wait = d }} }

// WithScope names the records' namespace, which routes may share and which survives
// a renamed route. The default is the method and the route's path.
func WithScope(name string) Option { return Option{func(s *settings) { s.SetScope(name) }} }

// WithMaxBody sets the size above which a request's body gets 413, if the key or the
// fingerprint needs it. The default is 10 MiB.
func WithMaxBody(n int64) Option { return Option{func(s *settings) { s.SetMaxBody(n) }} }

// WithVerdict judges answers in place of [middleware.ByStatus], for an API that
// reports failure in a 200. The body is cut at [WithMaxResponse], and is empty if
// outer middleware writes it. On such part of an answer, Rejected and NotStarted
// count as InDoubt, unless the handler left a c.Error.
func WithVerdict(fn func(c *gin.Context, status int, body []byte) middleware.Verdict) Option {
	return Option{func(s *settings) { s.SetVerdict(fn) }}
}

// WithErrorHandler writes refusals in the application's own form.
func WithErrorHandler(fn func(*gin.Context, *middleware.Problem)) Option {
	return Option{func(s *settings) { s.SetErrorHandler(fn) }}
}

// WithSkip lets a request through unguarded if fn says so.
func WithSkip(fn func(*gin.Context) bool) Option { return Option{func(s *settings) { s.SetSkip(fn) }} }

func newSettings(store once.Store) *settings {
	s := &settings{Guard: guard.New(event.KindIdempotency), records: record.Of(store), work: record.NewWork(record.KindHTTP)}
	s.Require(s.records != nil, "the store is nil")
	s.Reporter, s.maxResponse = s.records.Reporter, guard.DefaultMaxResponse
	return s
}

func (s *settings) apply(opts []Option) *settings {
	for _, opt := range opts {
		opt.apply(s)
	}
	s.Must(s.work.Check())
	s.Must(s.records.Check())
	s.Require(s.maxResponse > 0 && s.maxResponse <= responseCeiling, "WithMaxResponse: the size is not between 1 byte and 128 MiB")
	return s
}

func (s *settings) join(name string, parts ...by.Key) *keys.Key {
	return new(s.Key(name, by.Join(parts...), false))
}
