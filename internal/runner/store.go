package runner

import (
	"reflect"
	"sync"

	"github.com/ginonce/ginonce/internal/alarm"
	"github.com/ginonce/ginonce/internal/inbox"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// Store is the records of one back end.
type Store struct {
	record.Backend
	*report.Reporter
	*inbox.Deliverer
	// Namespace is the prefix or table, or empty for the default one.
	Namespace string
	Scanner   Scanner

	alarms alarm.Clock // of leases and time limits
	scopes sync.Map    // of NoteScope
}

// Source is a public store. Only a type that embeds a Handle is one.
type Source interface{ records() *Store }

// Handle lets the library reach a public store's records, and shows users nothing.
type Handle struct{ store *Store }

// NewHandle returns the handle of a back end's records. The namespace is its prefix or
// table, or empty for the default one. It keeps applications' provider keys apart.
func NewHandle(backend record.Backend, reporter *report.Reporter, namespace string) Handle {
	return Handle{&Store{Backend: backend, Reporter: reporter, Deliverer: inbox.NewDeliverer(backend, reporter), Namespace: namespace}}
}

func (h Handle) records() *Store { return h.store }

// Of returns the records of a public store, or nil if that is nil.
func Of(source Source) *Store {
	if v := reflect.ValueOf(source); !v.IsValid() || v.IsZero() {
		return nil
	}
	return source.records()
}

// Wake tells this process's waiters that a record has changed.
func (s *Store) Wake(id string) {
	if queues, _ := s.Queue(""); queues.Any() { // the key costs something to make
		_, key := s.Queue(id)
		queues.Wake(key)
	}
}
