package engine

import (
	"context"
	"strings"
)

const scanPage = 1000

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// Scan visits, a page at a time, the keys that start with prefix. A key may come
// twice. The timeout applies to each page.
func (s *Store) Scan(ctx context.Context, prefix string, visit func(keys []string) error) error {
	nodes, err := within(ctx, s, s.primaries)
	for i := 0; i < len(nodes) && err == nil; i++ {
		err = nodes[i].scan(ctx, globEscaper.Replace(prefix)+"*", visit)
	}
	return err
}

// scan has a connection of its own, since a cursor means nothing to another server.
func (n *node) scan(ctx context.Context, pattern string, visit func(keys []string) error) error {
	conn, err := within(ctx, n.store, n.pool.dial)
	if err != nil {
		return err
	}
	defer conn.close()
	for cursor := uint64(0); ; {
		keys, err := within(ctx, n.store, func(ctx context.Context) (keys []string, err error) {
			keys, cursor, err = conn.Scan(ctx, cursor, pattern, scanPage).Result()
			return keys, err
		})
		if err != nil {
			return err
		}
		if err := visit(keys); err != nil || cursor == 0 {
			return err
		}
	}
}
