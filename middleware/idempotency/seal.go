package idempotency

import (
	"crypto/cipher"
	"slices"

	"github.com/ginonce/ginonce/internal/http/guard"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/scratch"
	"github.com/ginonce/ginonce/internal/seal"
)

// An answer is sealed here, because only its request has the key. To the record it is a result like any other.

func (r *request) answerKey() cipher.AEAD { return seal.AnswerKey(r.http.Scope, r.caller, r.key) }

// sealed returns an answer as a record's result.
func (r *request) sealed(answer *guard.Answer) string {
	buffer, id := scratch.Get(), len(r.work.ID)
	defer buffer.Release()
	start := id + len(record.SealedAnswer)
	b := slices.Grow(guard.AppendAnswer(append(append(buffer.Bytes, r.work.ID...), record.SealedAnswer...), answer), seal.Overhead)
	buffer.Bytes = b
	return string(r.answerKey().Seal(b[id:start], nil, b[start:], b[:id])) // in place
}

// ReadResult implements record.ResultReader. An operator's answer is not sealed here, nor is an earlier release's.
func (r *request) ReadResult(found *record.Record) (err error) {
	if !found.HasSealedAnswer() {
		if r.stored = []byte(found.Result); found.HasGivenRejection() {
			r.adoptRejection(found)
		}
		return nil
	}
	b, id := []byte(r.work.ID+found.Result[len(record.SealedAnswer):]), len(r.work.ID)
	if r.stored, err = r.answerKey().Open(b[id:id], nil, b[id:], b[:id]); err != nil { // in place
		return record.ErrAltered
	}
	return nil
}
