package operator

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/inbox"
	"github.com/ginonce/ginonce/internal/record"
)

// maxInboxes is how many jobs of one name a survey reads the messages of, since each costs a call.
const maxInboxes = 256

// mayHaveStarts reports whether a start in the inbox could change what is said of the record, which may be nil.
func mayHaveStarts(id string, r *record.Record) bool {
	return record.IsJobID(id) && (r == nil || !r.Unreadable() && r.TakesStarts())
}

// viewEach is runner.Store.View for many jobs. It visits those that have a record or a start, one at a time.
func (s Store) viewEach(ctx context.Context, ids []string, visit func(id string, r *record.Record)) error {
	var mu sync.Mutex
	inboxes := map[string][]record.Message{}
	err := inParallel(ids, func(id string) error {
		messages, err := s.Messages(ctx, id)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			inboxes[id] = messages
		}
		return err
	})
	// The records are read second, since they have any start that was discarded meanwhile.
	return cmp.Or(err, s.readEach(ctx, slices.Collect(maps.Keys(inboxes)), func(id string, r *record.Record) {
		if r == nil || !r.Unreadable() {
			r = inbox.Preview(r, inboxes[id], time.Now())
		}
		if r != nil {
			visit(id, r)
		}
	}))
}
