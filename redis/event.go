package redis

import "github.com/ginonce/ginonce/event"

type (
	// Event tells an observer how something ended.
	Event = event.Event
	// Kind says what an [Event] is about.
	Kind = event.Kind
)

// The kinds of event. Package event lists the outcomes of each.
const (
	KindLock        = event.KindLock
	KindJob         = event.KindJob
	KindDedup       = event.KindDedup
	KindIdempotency = event.KindIdempotency
	KindStep        = event.KindStep
	KindWatch       = event.KindWatch
	KindRecord      = event.KindRecord
	KindStore       = event.KindStore
)
