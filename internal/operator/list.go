package operator

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"log/slog"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/report"
)

// PageSize is about how many records a page reads.
const PageSize = 1000

// Page is a part of the records that are running, unfinished or unreadable.
type Page struct {
	Entries []Entry // oldest first
	// Next is the cursor from which another listing can go on. It is empty once the back end has listed all it knows.
	Next string
	// Partial means that records which the index lacks may be missing so far: their scan has yet to end, or pages of them follow.
	Partial bool
}

// Pages lists the records that are running, unfinished or unreadable, each once, at a cost that does not grow with
// the finished ones. The first cursor is empty. A page that comes with an error has what could be read.
//
// It leaves out the jobs that only wait for a worker, which may be millions.
func (s Store) Pages(ctx context.Context, from string) iter.Seq2[Page, error] {
	return listing{Store: s, from: from}.pages(ctx)
}

// InDoubt returns every record that needs a person, oldest first.
func (s Store) InDoubt(ctx context.Context) ([]Entry, error) {
	entries, err := listing{Store: s, scanNow: true}.all(ctx)
	return slices.DeleteFunc(entries, func(e Entry) bool { return !e.NeedsPerson() }), err
}

// listing is one pass through the unfinished records. It takes the ids that the back end lists, page by page. If
// those come from an index, and the pass began at the start, it ends with the ids that only a scan has found.
type listing struct {
	Store
	from string
	// scanNow has the pass wait for a scan of its own. Otherwise it takes what scans in the background have found.
	scanNow bool
	// The oldest job of each backlog joins the first page.
	backlogs []record.Backlog
}

// all returns the entries of every page, oldest first, and the first error.
func (l listing) all(ctx context.Context) (entries []Entry, failure error) {
	for page, err := range l.pages(ctx) {
		entries, failure = append(entries, page.Entries...), cmp.Or(failure, err)
	}
	slices.SortFunc(entries, ByAge)
	return entries, failure
}

func (l listing) pages(ctx context.Context) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		p := &pass{listing: l, cursor: l.from, seen: map[string]bool{}, ended: map[string]bool{}}
		p.indexer, _ = l.Backend.(record.Indexer)
		defer p.prune(ctx)
		ids, err := p.listNext(ctx)
		ids = append(ids, p.unseen(oldestOf(l.backlogs))...)
		for yield(p.read(ctx, ids, err)) {
			switch {
			case p.cursor != "":
				ids, err = p.listNext(ctx)
			case len(p.unindexed) > 0:
				ids, err = p.takeUnindexed(), nil
			default:
				return
			}
		}
	}
}

// pass is how far a listing has come.
type pass struct {
	listing
	indexer   record.Indexer // nil if the back end lists every record by itself
	cursor    string
	listed    []string        // by the back end
	unindexed []string        // found by a scan alone, and still to be read
	seen      map[string]bool // a record that changes meanwhile may be listed twice
	ended     map[string]bool // the ids whose record is finished or gone
	scanning  bool            // the first scan has yet to end
	failed    bool
}

// listNext returns the back end's next ids. To the last ones it adds the first that its index lacks.
func (p *pass) listNext(ctx context.Context) (ids []string, err error) {
	ids, p.cursor, err = p.ListSome(ctx, p.cursor, PageSize)
	p.listed, ids = append(p.listed, ids...), p.unseen(ids)
	if p.indexer == nil || p.from != "" || p.cursor != "" {
		return ids, err
	}
	noIndex := errors.Is(err, record.ErrNoIndex)
	if noIndex {
		p.Log(report.Once, slog.LevelWarn, "every search for unfinished records scans all keys", "cause", err)
		err = nil
	}
	var scanned []string
	var scanErr error
	if p.scanNow {
		scanned, scanErr = p.indexer.Scan(ctx)
	} else {
		scanned, p.scanning = p.Scanner.IDs(ctx, p.Reporter, p.indexer, noIndex)
	}
	p.unindexed = p.unseen(scanned)
	return append(ids, p.takeUnindexed()...), cmp.Or(err, scanErr)
}

func (p *pass) takeUnindexed() (ids []string) {
	n := min(len(p.unindexed), PageSize)
	ids, p.unindexed = p.unindexed[:n], p.unindexed[n:]
	return ids
}

// unseen returns the ids that are new to the pass, and remembers them.
func (p *pass) unseen(ids []string) (fresh []string) {
	for _, id := range ids {
		if !p.seen[id] {
			p.seen[id], fresh = true, append(fresh, id)
		}
	}
	return fresh
}

// read makes a page of the ids, which were listed with listErr.
func (p *pass) read(ctx context.Context, ids []string, listErr error) (Page, error) {
	page := Page{Next: p.cursor, Partial: p.scanning || len(p.unindexed) > 0}
	readErr := p.readEach(ctx, ids, func(id string, r *record.Record) {
		switch {
		case r != nil && ConditionOf(r) != "" && !strings.HasPrefix(id, reconcilePrefix):
			page.Entries = append(page.Entries, Entry{id, summary(r)})
		case r == nil || !r.State.Listed():
			p.ended[id] = true
		}
	})
	slices.SortFunc(page.Entries, ByAge)
	err := cmp.Or(listErr, readErr)
	p.failed = p.failed || err != nil
	return page, err
}

// prune keeps the ids of records that have ended out of later listings.
func (p *pass) prune(ctx context.Context) {
	p.Scanner.Forget(p.ended)
	if p.indexer != nil && !p.failed {
		p.Scanner.Prune(ctx, p.indexer, p.listed, p.ended)
	}
}

// oldestOf returns the id of each backlog's oldest job.
func oldestOf(backlogs []record.Backlog) (ids []string) {
	for _, backlog := range backlogs {
		if backlog.Count > 0 {
			ids = append(ids, backlog.Oldest)
		}
	}
	return ids
}
