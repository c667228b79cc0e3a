package idempotency

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/middleware"
)

// Answer is the response that an operator gives to a record.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
}

// Settle gives its answer to a request that is in doubt, or whose answer was not
// kept. Retries then get it as a replay. The id is the one in a refusal or log line.
// For any other record the error is once.ErrInProgress, once.ErrSettled or
// once.ErrNotFound. Such an answer is sealed only if the store has a secret.
//
// A status that is [middleware.Rejected], such as 402, says that the request or its step in doubt was declined, and counts
// as the handler's own would: a corrected request runs, as does any retry under [WithKey], with the next provider key.
// A request that has run a job is ended as done by any answer.
func Settle(ctx context.Context, store once.Store, id string, answer Answer) error {
	records := runner.Of(store)
	if records == nil {
		return errors.New("idempotency: the store is nil")
	}
	if answer.Status < 200 || answer.Status > 599 {
		return fmt.Errorf("idempotency: the status %d is not between 200 and 599", answer.Status)
	}
	result := guard.AppendAnswer(nil, &guard.Answer{Status: answer.Status, Header: guard.Lines(answer.Header), Body: answer.Body})
	if middleware.ByStatus(answer.Status) == middleware.Rejected {
		return operator.On(records).SettleRejected(ctx, id, string(result))
	}
	return operator.On(records).Settle(ctx, id, record.KindHTTP, string(result))
}

// adoptRejection judges an operator's rejection as the handler's own answer would be. The operator knew only its status.
func (r *request) adoptRejection(found *record.Record) {
	if answer, ok := guard.DecodeAnswer(r.stored); ok {
		r.work.AdoptRejection(found, record.Verdict(r.http.VerdictOn(&answer)))
	}
}
