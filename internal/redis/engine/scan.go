package engine

import (
	"context"
	"strings"
	"sync"
)

const scanPage = 1000

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// Scan visits, a page at a time, the keys that start with prefix. A key may come
// twice. The timeout applies to each page.
func (s *Store) Scan(ctx context.Context, prefix string, visit func(keys []string) error) error {
	var (
		mu    sync.Mutex
		nodes []*node
	)
	err := s.eachPrimary(ctx, func(_ context.Context, n *node) error {
		mu.Lock()
		defer mu.Unlock()
		nodes = append(nodes, n)
		return nil
	})
	if err != nil {
		return err
	}
	for _, n := range nodes {
		if err := n.scan(ctx, globEscaper.Replace(prefix)+"*", visit); err != nil {
			return err
		}
	}
	return nil
}

// scan has a link of its own, since a cursor means nothing to another server.
func (n *node) scan(ctx context.Context, pattern string, visit func(keys []string) error) error {
	scanning, end := context.WithCancel(n.life)
	defer end()
	var (
		l      *link
		cursor uint64
	)
	for {
		var keys []string
		err := n.store.bounded(ctx, func(ctx context.Context) (err error) {
			if l == nil {
				if l, err = n.links.dial(ctx); err != nil {
					return unavailable(err)
				}
				context.AfterFunc(scanning, l.close)
			}
			keys, cursor, err = l.Scan(ctx, cursor, pattern, scanPage).Result()
			return unavailable(err)
		})
		if err != nil {
			return err
		}
		if err := visit(keys); err != nil || cursor == 0 {
			return err
		}
	}
}
