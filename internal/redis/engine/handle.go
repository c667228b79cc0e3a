package engine

// Handle lets the library reach a public store's engine, and shows users nothing.
type Handle struct{ store *Store }

// Handle returns what a public store embeds.
func (s *Store) Handle() Handle { return Handle{s} }

func (h Handle) engine() *Store { return h.store }

type holder interface {
	comparable
	engine() *Store
}

// Of returns the engine of a public store, or nil if that is nil.
func Of[Public holder](public Public) *Store {
	if public == *new(Public) {
		return nil
	}
	return public.engine()
}
