package records

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/redis/engine"
	"github.com/ginonce/ginonce/internal/redis/ops"
)

var entriesScript = dueScripts("entries", 3, 0)[ops.NewWork]

// ListSome implements record.Lister. A cursor is the number of a set, and SSCAN's cursor in the set.
func (b *Backend) ListSome(ctx context.Context, from string, n int) (ids []string, next string, err error) {
	var first uint8
	var cursor uint64
	_, _ = fmt.Sscanf(from, "%d-%d", &first, &cursor) // what is no cursor starts at the beginning
	var calls []engine.Call
	for _, key := range b.indexes[min(int(first), len(b.indexes)):] {
		calls, cursor = append(calls, engine.Call{Script: membersScript, Key: key, Args: [4]string{strconv.FormatUint(cursor, 10), strconv.Itoa(n)}}), 0
	}
	for i, set := range b.Engine.DoAll(ctx, calls) {
		if len(ids) >= n {
			next = fmt.Sprint(int(first)+i, "-0")
			break
		}
		cursor, members := b.members(set.Text)
		ids, err = append(ids, members...), cmp.Or(err, set.Err)
		if set.Err == nil && cursor != "0" {
			next = fmt.Sprint(int(first)+i, "-", cursor)
			break
		}
	}
	return ids, next, b.explainACL(err)
}

// Scan implements record.Indexer. It reads only the start of each record, a page of keys at a time.
func (b *Backend) Scan(ctx context.Context) (ids []string, err error) {
	err = b.Engine.Scan(ctx, b.space, func(keys []string) error {
		reads := make([]engine.Call, len(keys))
		for i, key := range keys {
			reads[i] = ops.Read(key, format.MaxHead)
		}
		for i, start := range b.Engine.DoAll(ctx, reads) {
			if start.Err != nil {
				return start.Err
			}
			if ops.Found(start.Reply) && !format.Unlisted(start.Text) {
				ids = append(ids, strings.TrimPrefix(keys[i], b.space))
			}
		}
		return nil
	})
	return ids, err
}

// members splits what members.lua has returned.
func (b *Backend) members(reply string) (cursor string, ids []string) {
	for i, text := range texts(reply) {
		if i == 0 {
			cursor = text
		} else {
			ids = append(ids, strings.TrimPrefix(text, b.space))
		}
	}
	return cursor, ids
}

// ReadSmall implements record.Lister. It returns what it could read, even with an error.
func (b *Backend) ReadSmall(ctx context.Context, ids []string) (records map[string]*record.Record, err error) {
	reads := make([]engine.Call, len(ids))
	for i, id := range ids {
		reads[i] = ops.Read(b.key(id), 2*format.StartSize)
	}
	records = map[string]*record.Record{}
	for i, read := range b.Engine.DoAll(ctx, reads) {
		switch id := ids[i]; {
		case read.Err != nil:
			err = cmp.Or(err, read.Err)
		case !ops.Found(read.Reply):
			records[id] = nil
		case len(read.Text) < 2*format.StartSize:
			records[id], _ = b.decode(id, read.Text, read.TTL()) // the record has its ReadErr
		}
	}
	return records, err
}

// Entries implements record.Lister.
func (b *Backend) Entries(ctx context.Context, name string, from int64, n int) (entries []record.Scheduled, err error) {
	reply, err := b.Engine.Do(ctx, b.dueCall(entriesScript, engine.Query, name, strconv.FormatInt(from, 10), strconv.Itoa(n)))
	for entry := range slices.Chunk(texts(reply.Text), 3) {
		at, _ := strconv.ParseInt(entry[1], 10, 64) // the script wrote these
		now, _ := strconv.ParseInt(entry[2], 10, 64)
		entries = append(entries, record.Scheduled{ID: entry[0], At: at, Wait: time.Duration(at-now) * time.Millisecond})
	}
	return record.MergeEntries(entries, n), err
}
