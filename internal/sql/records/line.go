package records

import (
	"slices"
	"sync"
)

// line gathers items while one goroutine sends those before them.
type line[T any] struct {
	mu      sync.Mutex
	waiting []T
	sending bool
}

// add reports whether its caller must start that goroutine.
func (l *line[T]) add(item T) (first bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first = !l.sending
	l.waiting, l.sending = append(l.waiting, item), true
	return first
}

// batches yields up to size items at a time, until none waits. It is for that goroutine.
func (l *line[T]) batches(size int) func(yield func([]T) bool) {
	return func(yield func([]T) bool) {
		for batch := l.next(size); len(batch) > 0 && yield(batch); {
			batch = l.next(size)
		}
	}
}

func (l *line[T]) next(size int) (batch []T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	size = min(len(l.waiting), size)
	batch, l.waiting, l.sending = l.waiting[:size:size], l.waiting[size:], size > 0
	return batch
}

// withdraw reports false if the item has been sent.
func (l *line[T]) withdraw(is func(T) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.waiting, is)
	if i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
	}
	return i >= 0
}

// oldest returns the zero value if none waits.
func (l *line[T]) oldest() (item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) > 0 {
		item = l.waiting[0]
	}
	return item
}
