// Package record is what a store keeps of one piece of work, and the transitions of that record.
//
// Whoever stores a record first owns the work, and holds a lease on it until it has stored how the work ended.
// Everybody else finds the record, and gets that ending or is refused. If the owner dies, its lease lapses and the
// record is in doubt: the work may or may not have happened. Only a caller who can find out, or who accepts a repeat,
// may then take the record over. Work that runs in a transaction or in steps leaves less doubt: see [Mode].
//
// The transitions are functions from a record to the next, whose names start with On. Those of an attempt are in
// rules.go, job.go and pace.go, a start's and a wake's in accept.go, and an operator's in decisions.go. Nothing here reads or writes a store. A [Backend] does
// that: it keeps records, and replaces one if that has not changed since it was read. A result is only bytes here,
// though a record knows whether it belongs to a request.
package record

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/history"
)

var (
	// ErrInProgress means that the work is running.
	ErrInProgress = errors.New("the work is in progress")
	// ErrMismatch means that the id belongs to other work.
	ErrMismatch = errors.New("the key was used with another fingerprint")
	// ErrOutcomeUnknown means that the record is in doubt.
	ErrOutcomeUnknown = errors.New("the outcome of an earlier run is unknown")
	// ErrNotFound means that there is no record.
	ErrNotFound = errors.New("there is no such record")
	// ErrSettled means that a record already has its result.
	ErrSettled = errors.New("the record already has a result")
	// ErrChanged means that a record is no longer what an operator has read.
	ErrChanged = errors.New("the record has changed since it was read")
	// ErrResultUnreadable means that the work is done, and its result cannot be given.
	ErrResultUnreadable = errors.New("the work is done, but its result is unreadable")
	// ErrCorrupt means that a record is damaged, or is not what its reader wants.
	ErrCorrupt = errors.New("the record is unreadable")
	// ErrNewer is the ErrCorrupt of a record that a later release wrote.
	ErrNewer = fmt.Errorf("%w: it has an unknown format version", ErrCorrupt)
	// ErrSealed is the ErrCorrupt of a record that does not open. It may be sound, so it is never changed.
	ErrSealed = fmt.Errorf("%w: it is sealed", ErrCorrupt)
	// ErrSecretMissing is the ErrSealed of a record that another server may be able to open.
	ErrSecretMissing = fmt.Errorf("%w under a secret that this server lacks", ErrSealed)
	// ErrAltered is the ErrSealed of a record that no server can open where it is.
	ErrAltered = fmt.Errorf("%w, and was changed, cut short or moved from another record", ErrSealed)
)

// Kind says what a result is. Back ends store its values, and those of State.
type Kind byte

// The kinds of record.
const (
	KindFunc Kind = 'j'
	KindHTTP Kind = 'h'
)

// NotKept returns the result that stands for a result which could not be stored.
func (k Kind) NotKept() string {
	if k == KindHTTP {
		return "-" // an empty one is a request without an answer
	}
	return ""
}

// SealedAnswer starts a request's result that only that request can open. It is the
// colon that the stored field has before its content, so that reading a large answer copies nothing.
const SealedAnswer = ":"

// HasSealedAnswer reports whether the result is such a one.
func (r *Record) HasSealedAnswer() bool {
	return r.Kind == KindHTTP && r.State != Running && len(r.Result) > len(SealedAnswer) && strings.HasPrefix(r.Result, SealedAnswer)
}

// State is how far the work has come.
type State byte

// The states of a record. One that is Running means something else once its lease has lapsed: see its Mode.
const (
	Running     State = 'r'
	Done        State = 'd'
	Rejected    State = 'x' // done for this fingerprint, free for any other
	InDoubt     State = 'u'
	Interrupted State = 'i' // some steps are finished, and a retry resumes
	Free        State = 'f' // as good as no record, but for the provider keys that it remembers
	Waiting     State = 'w' // as Interrupted, for a job that is in good hands
	JobEnded    State = 'e' // its job is done or undone; a request has no answer yet
)

// Ended reports whether a record in this state needs nobody.
func (s State) Ended() bool { return s == Done || s == Rejected || s == Free || s == JobEnded }

// Listed reports whether Backend.List visits a record in this state.
func (s State) Listed() bool { return !s.Ended() && s != Waiting }

// Mode is the application's word on where the work has its effects.
type Mode byte

// The modes, and what a dead owner leaves in each.
const (
	Plain   Mode = 0   // anywhere: doubt
	InTx    Mode = 't' // only in a transaction that commits with the record: nothing
	InSteps Mode = 's' // only in steps: those that were stored
)

// Record is what a back end keeps under one id.
type Record struct {
	Owner       string // new for each attempt
	State       State
	Kind        Kind
	Mode        Mode
	Reported    bool // it has been logged as lapsed or unfinished
	Fingerprint string
	Started     time.Time // the first attempt
	Attempts    int
	Host        string
	Failure     string // the first reason for doubt
	Result      string
	Label       string
	Notes       []Note
	Steps       []Step
	Provider    Provider
	Job         *Job // may be nil
	// Taken has the versions of the starts that it has taken from its inbox, which may not be discarded yet.
	Taken []string

	// These are for the operator.
	Returns     Returns
	Retention   time.Duration // of the result that it still lacks, if that is longer than DefaultRetention
	LastFailure string        // of a later attempt than the first; a job has its own
	Decision    string        // the latest that was made with Deciding
	History     history.History
	// RunFollows means that input waits in the inbox for the open run to end. It is not stored: see Delivery.View.
	RunFollows bool

	// Legacy means that the record was found as format 1 named it, without the request's path parameters.
	Legacy bool
	// Unsealed means that a store which has a secret found the record stored without one.
	Unsealed bool
	// UnknownFields has the fields that only a later release knows, as they were stored.
	UnknownFields string
	// ReadErr is why the record is Unreadable, if it is.
	ReadErr error

	// TTL is how long the record is kept from now, by the back end's clock.
	TTL time.Duration
	// DoubtRetention is how long a running record outlives its lease. So the lease is the
	// first part of TTL, and to renew it is to extend TTL.
	DoubtRetention time.Duration
	// Version is set by a back end that reads the record, to tell later whether it has changed.
	Version string
}

// Note is a value that the application has stored in the clear, for the operator.
type Note struct{ Name, Value string }

// LeaseLeft returns how long a running record's lease lasts unless it is renewed.
func (r *Record) LeaseLeft() time.Duration { return max(r.TTL-r.DoubtRetention, 0) }

// Lapsed reports whether the record's owner has stopped renewing it.
func (r *Record) Lapsed() bool { return r.State == Running && r.LeaseLeft() == 0 }

// InProgress reports whether the record's owner is at work.
func (r *Record) InProgress() bool { return r.State == Running && !r.Lapsed() }

// Vacant reports whether nothing has happened under the record, so that any work may have it.
func (r *Record) Vacant() bool {
	return r.State == Free || r.Lapsed() && r.Mode != Plain && r.Job == nil && !HasEffect(r.Steps)
}

// Unfinished reports whether work was begun, has not ended, and has nobody at it.
func (r *Record) Unfinished() bool {
	return r.State == InDoubt || r.State == Interrupted || r.State == Waiting || r.Lapsed() && !r.Vacant()
}

// IsInDoubt reports whether the record is Unfinished, and resuming its steps will not mend that.
func (r *Record) IsInDoubt() bool {
	return r.State == InDoubt || r.Lapsed() && (r.Mode == Plain || slices.ContainsFunc(r.Steps, r.NeedsOperator))
}

// AwaitsOperator reports whether the record is Unfinished, and has a step that no retry has the means to settle.
func (r *Record) AwaitsOperator() bool {
	return r.Unfinished() && slices.ContainsFunc(r.Steps, r.NeedsOperator)
}

const lapseCause = "its process died or stalled, and its lease ran out"

// Cause says why the record is, or was, unfinished; or why it is Unreadable.
func (r *Record) Cause() string {
	switch {
	case r.ReadErr != nil:
		return r.ReadErr.Error()
	case r.Failure != "" || !r.Lapsed():
		return r.Failure
	case r.HasOpenJob():
		return r.CurrentJob().LastFailure
	}
	return lapseCause
}

// LatestCause is Cause as of the latest attempt.
func (r *Record) LatestCause() string {
	switch {
	case r.HasOpenJob():
		return cmp.Or(r.CurrentJob().LastFailure, r.Cause())
	case r.LastFailure == "" && r.Lapsed():
		return lapseCause
	}
	return cmp.Or(r.LastFailure, r.Cause())
}

// WithVersion is for a back end that has stored r under that Version.
func (r Record) WithVersion(version string) *Record {
	r.Version = version
	return &r
}

// WithoutResult is for a back end that has no room for all of the record.
func (r Record) WithoutResult() *Record {
	r.Result = ""
	if r.State == Done || r.State == Rejected {
		r.Result = r.Kind.NotKept()
	}
	return &r
}

// Fingerprint turns a digest into a record's field.
func Fingerprint(digest [16]byte) string {
	var text [22]byte
	base64.RawURLEncoding.Encode(text[:], digest[:])
	return string(text[:])
}

// NotesAttr returns the notes for a log line. Handlers leave it out if there are none.
func (r *Record) NotesAttr() slog.Attr {
	var notes []slog.Attr
	for _, note := range r.Notes {
		notes = append(notes, slog.String(note.Name, note.Value))
	}
	return slog.GroupAttrs("notes", notes...)
}

// NotesByName returns nil if there are no notes.
func (r *Record) NotesByName() (notes map[string]string) {
	if r.Notes != nil {
		notes = map[string]string{}
	}
	for _, note := range r.Notes {
		notes[note.Name] = note.Value
	}
	return notes
}
