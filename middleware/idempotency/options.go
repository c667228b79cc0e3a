package idempotency

import (
	"cmp"
	"database/sql"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/event"
	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
)

const (
	// businessRetention is for keys that their sender cannot swap for new ones.
	businessRetention = 30 * 24 * time.Hour
	// responseCeiling keeps a record well under the 512 MiB that a Redis string holds.
	responseCeiling = 128 << 20
)

// Option configures a guard.
type Option struct{ apply func(*settings) }

type settings struct {
	guard       *guard.Guard
	records     *runner.Store
	work        record.Work // of every request, before it has an id
	caller      *keys.Key   // nil for a webhook
	key         *keys.Key   // nil for the header
	fingerprint *keys.Key   // nil for none
	recovery    gin.HandlerFunc
	notes       []note
	optional    bool
	webhook     bool

	ownFingerprint, ownRetention bool
	originalRoute, originalPath  string // of Formerly

	firstLabel atomic.Pointer[string] // of noteScope
}

type note struct {
	name string
	key  *keys.Key
}

// WithNote stores one of the request's values in the clear, such as an order's number, so that
// an operator can find and understand its record. A missing value is left out, and a long
// one is cut at 200 bytes. Only the first 16 notes are kept.
func WithNote(name string, value by.Key) Option {
	return Option{func(s *settings) {
		s.guard.Require(name != "", "WithNote: the name is empty")
		s.notes = append(s.notes, note{name, s.join("WithNote", value)})
	}}
}

// WithKey takes the key from the request's own fields instead of the header. Such a key names
// the business, and a client cannot swap it for a new one. So answers are kept for 30 days,
// and a [middleware.Rejected] one is not replayed: the request runs again.
func WithKey(parts ...by.Key) Option {
	return Option{func(s *settings) {
		s.guard.Require(!s.webhook, "WithKey: a webhook's key is its event argument")
		s.key = s.join("WithKey", parts...)
	}}
}

// Optional lets a request without a key through unguarded, instead of answering 400.
func Optional() Option { return Option{func(s *settings) { s.optional = true }} }

// WithFingerprint chooses what must be the same in a retry. The default is
// [by.Request]; choose fields if retries carry a new timestamp or envelope id.
// The path's parameters always count.
func WithFingerprint(parts ...by.Key) Option {
	return Option{func(s *settings) { s.fingerprint, s.ownFingerprint = s.join("WithFingerprint", parts...), true }}
}

// WithRecover sets the handler that one retry runs when the first attempt is in
// doubt. It looks the work up, and writes a [middleware.Done] answer, or calls [Reject] or
// [RunAgain]. Anything else leaves the record in doubt, and the client gets 500
// outcome_unknown. It runs alone, without the middleware that follows the guard.
func WithRecover(handler gin.HandlerFunc) Option {
	return Option{func(s *settings) {
		s.guard.Require(handler != nil, "WithRecover: the handler is nil")
		s.recovery, s.work.Recovers = handler, true
	}}
}

// InTx runs the handler in a transaction of a sqlstore, which sqlstore.Tx gives. The handler must have no effect
// outside that transaction. Its writes commit with the record if the verdict is [middleware.Done]. After anything
// else, a crash too, they roll back. A retry after a crash runs within one lease, though a paused server's row locks
// may delay it.
//
// No byte of the answer leaves before the commit. Meanwhile a duplicate gets 409 or waits, and holds no connection.
// If the commit fails, the client gets 503. If the commit's reply is lost, the client gets the answer only if the
// writes committed.
//
// A success rolls back, with 500 misconfigured, if the handler calls [AllowRetry], leaves its answer to outer
// middleware, or exceeds [WithMaxResponse].
func InTx() Option { return Option{func(s *settings) { s.work.InTx = true }} }

// WithIsolation sets the level of the transaction of [InTx].
func WithIsolation(level sql.IsolationLevel) Option {
	return Option{func(s *settings) { s.work.Isolation = int(level) }}
}

// InSteps lets the handler call once.Step. Every effect of the handler must be inside a step. After a failure or a
// crash, a retry runs the handler again, and finished steps return their stored results.
//
// The answer leaves when the handler has returned. A success, a 4xx or [AllowRetry] becomes 500 outcome_unknown if a
// step is in doubt. So does a success or a rejection if the handler skipped a finished step.
func InSteps() Option { return Option{func(s *settings) { s.work.InSteps = true }} }

// WithRetention sets how long an answer is kept. The default is 24 hours, and 30 days
// with [WithKey] and for a [Webhook].
func WithRetention(d time.Duration) Option {
	return Option{func(s *settings) { s.work.Retention, s.ownRetention = d, true }}
}

// WithDoubtRetention sets how long a record in doubt is kept. The default is 30 days.
func WithDoubtRetention(d time.Duration) Option {
	return Option{func(s *settings) { s.work.DoubtRetention = d }}
}

// WithMaxResponse sets the size of the largest body that is kept, up to 128 MiB. The
// default is 1 MiB. A larger one reaches the first client, and retries get 500
// response_not_kept.
func WithMaxResponse(n int) Option { return Option{func(s *settings) { s.guard.MaxResponse = n }} }

// WithLease sets how soon a dead server is noticed. The default is 10 seconds. The
// lease is renewed while the handler runs.
func WithLease(d time.Duration) Option { return Option{func(s *settings) { s.work.Lease = d }} }

// WithWait has a duplicate wait up to d for the first answer, instead of getting 409.
func WithWait(d time.Duration) Option { return Option{func(s *settings) { s.work.Wait = d }} }

// WithScope names the records' namespace, which routes may share. The default is the method
// and the route's path. Records made under one scope are not found under another, so to
// rename a route use [Formerly].
func WithScope(name string) Option { return Option{func(s *settings) { s.guard.SetScope(name) }} }

// Formerly keeps a renamed route's records, fingerprints and provider keys. Give it the
// first name that the route had, as in "POST /v1/orders/:id/pay", and keep it for good.
// The two must have the same parameters, by name. With [WithScope] it supplies only the path.
func Formerly(route string) Option {
	return Option{func(s *settings) {
		s.guard.Require(methodAndPath.MatchString(route), `Formerly: want a method and a path, as in "POST /v1/orders/:id/pay"`)
		_, s.originalPath, _ = strings.Cut(route, " ")
		s.originalRoute = route
	}}
}

var methodAndPath = regexp.MustCompile(`^[A-Z]+ /`)

// WithMaxBody sets the size above which a request's body gets 413, if the key or the
// fingerprint needs it. The default is 10 MiB.
func WithMaxBody(n int64) Option { return Option{func(s *settings) { s.guard.SetMaxBody(n) }} }

// WithVerdict judges answers in place of [middleware.ByStatus], for an API that
// reports failure in a 200: see [middleware.ByCode]. Rejected and NotStarted count as
// InDoubt if the body was cut at [WithMaxResponse], or outer middleware wrote it.
func WithVerdict(fn func(c *gin.Context, status int, body []byte) middleware.Verdict) Option {
	return Option{func(s *settings) { s.guard.SetVerdict(fn) }}
}

// WithErrorHandler writes refusals in the application's own form.
func WithErrorHandler(fn func(*gin.Context, *middleware.Problem)) Option {
	return Option{func(s *settings) { s.guard.SetErrorHandler(fn) }}
}

// WithSkip lets a request through unguarded if fn says so.
func WithSkip(fn func(*gin.Context) bool) Option {
	return Option{func(s *settings) { s.guard.SetSkip(fn) }}
}

func newSettings(store once.Store) *settings {
	s := &settings{guard: guard.New(event.KindIdempotency), records: runner.Of(store), work: record.NewWork(record.KindHTTP)}
	s.guard.Require(s.records != nil, "the store is nil")
	s.guard.Reporter, s.guard.MaxResponse = s.records.Reporter, guard.DefaultMaxResponse
	return s
}

func (s *settings) apply(opts []Option) *settings {
	for _, opt := range opts {
		opt.apply(s)
	}
	s.work.ForgetsRejections = s.key != nil
	if s.key != nil && !s.ownRetention {
		s.work.Retention = businessRetention
	}
	s.guard.Lease, s.guard.Detach = s.work.Lease, true
	s.guard.InTx, s.guard.Withhold = s.work.InTx, s.work.InTx || s.work.InSteps
	s.guard.Must(s.work.Check(s.records.Backend))
	s.guard.Must(s.records.Check())
	s.guard.Require(s.guard.MaxResponse > 0 && s.guard.MaxResponse <= responseCeiling, "WithMaxResponse: the size is not between 1 byte and 128 MiB")
	if alias := cmp.Or(s.guard.Scope(), s.originalRoute); alias != "" {
		s.records.NoteScope(alias, true)
	}
	return s
}

func (s *settings) join(name string, parts ...by.Key) *keys.Key {
	return new(s.guard.Key(name, keys.Of(by.Join(parts...)), false))
}
