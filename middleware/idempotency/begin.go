package idempotency

import (
	"context"

	"github.com/ginonce/ginonce/internal/record"
)

// begin claims the request's record, and recovers it if it is in doubt. If the outcome has an
// attempt, the handler is to run under r.run, and the attempt must be finished.
func (r *request) begin(recorded bool) (record.Outcome, error) {
	if !recorded {
		return r.settings.records.DoUnrecorded(r.http.Context, &r.work, (*performer)(r))
	}
	return r.settings.records.Do(r.http.Context, &r.work, (*performer)(r))
}

// performer makes record.Store.Do return with its attempt still open.
type performer request

func (p *performer) Begin(context.Context) (context.Context, context.CancelCauseFunc) {
	p.http.ID = p.work.ID
	ctx, cancel := p.http.HandlerContext()
	return ctx, func(cause error) {
		if cause != nil { // Do cancels with nil when it returns, which is before the handler runs
			cancel(cause)
		}
	}
}

func (p *performer) LookUp(ctx context.Context) (record.Ending, error) {
	p.run = record.RunOf(ctx)
	return (*request)(p).lookUp(ctx)
}

func (p *performer) Run(ctx context.Context, ending *record.Ending) {
	p.run, ending.Postponed = record.RunOf(ctx), true
}
