package idempotency

import (
	"crypto/cipher"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/seal"
)

// An answer is sealed here, because only its request has the key. To the record it is a payload like any other.

func (r *request) answerKey() cipher.AEAD { return seal.AnswerKey(r.http.Scope, r.caller, r.key) }

// sealed returns the payload of an encoded answer.
func (r *request) sealed(answer []byte) string {
	if r.settings.records.ClearAnswers {
		return string(answer)
	}
	payload := append(make([]byte, 0, len(record.SealedAnswer)+len(answer)+seal.Overhead), record.SealedAnswer...)
	return string(r.answerKey().Seal(payload, nil, answer, []byte(r.work.ID)))
}

// ReadPayload implements record.PayloadReader. An operator's answer is not sealed here, nor is an earlier release's.
func (r *request) ReadPayload(found *record.Record) (err error) {
	if !found.HasSealedAnswer() {
		r.stored = []byte(found.Payload)
		return nil
	}
	text := []byte(strings.TrimPrefix(found.Payload, record.SealedAnswer))
	if r.stored, err = r.answerKey().Open(text[:0], nil, text, []byte(r.work.ID)); err != nil {
		return record.ErrAltered
	}
	return nil
}
