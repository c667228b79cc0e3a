package sqltest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

// Locks is a store of any kind, and ways around it to its locks.
type Locks struct {
	*testkit.Store
	Another func(*testing.T) *testkit.Store // opens a second store on the same data, without the proxy
	Keys    func() []string                 // those that are taken
	Get     func(key string) string
	TTL     func(key string) time.Duration
	Set     func(key, value string, ttl time.Duration)
	Delete  func(key string)

	Proxy *redistest.Proxy // between the store and its server, if there is one
	Claim string           // is in a claim of "the-key" as the proxy sees it

	Redis    *redistest.Server // nil unless the store is a real Redis
	Database Database          // these two are zero on Redis
	DB       *sql.DB           // is not the store's
}

func locksOnRedis(r *testkit.Redis, proxy *redistest.Proxy) *Locks {
	ctx := context.Background()
	return &Locks{
		Store: r.Store, Keys: r.Keys, Get: r.Get, TTL: r.TTL, Redis: r.Server, Proxy: proxy, Claim: "the-key",
		Another: func(t *testing.T) *testkit.Store { return testkit.Open(t, r.URL) },
		Set:     func(key, value string, ttl time.Duration) { r.Client.Set(ctx, key, value, ttl) },
		Delete:  func(key string) { r.Client.Del(ctx, key) },
	}
}

// LocksOn opens a store on a pool of 4.
func LocksOn(t *testing.T, d Database, opts ...sqlstore.Option) *Locks {
	return locksOn(t, d, Open(t, d.Connect(t, 4), opts...))
}

// ProxiedLocksOn is LocksOn through a proxy, to which each statement comes in one piece with its values.
func ProxiedLocksOn(t *testing.T, d Database, opts ...sqlstore.Option) *Locks {
	proxy := redistest.NewProxy(t, d.Server.Addr)
	via := d.Via(proxy.Addr)
	via.DSN += cmp.Or(map[string]string{"postgres": "&binary_parameters=yes", "mysql": "?interpolateParams=true"}[d.Driver], "&default_query_exec_mode=exec")
	l := locksOn(t, d, Open(t, via.Connect(t, 4), opts...))
	l.Proxy, l.Claim = proxy, "INSERT"
	return l
}

func locksOn(t *testing.T, d Database, store *testkit.Store) *Locks {
	db := d.Connect(t, 2)
	l := &Locks{Store: store, Database: d, DB: db, Another: func(t *testing.T) *testkit.Store { return Open(t, d.Connect(t, 4)) }}
	id := func(key string) []byte { return new(sha256.Sum256([]byte(key)))[:] }
	live := func(column, key string) string {
		return strings.Join(d.Column(t, db, "SELECT "+column+" FROM ginonce_records_locks WHERE id = ? AND expires > ?", id(key), time.Now().UnixMilli()), "")
	}
	l.Keys = func() []string {
		return append([]string{}, d.Column(t, db, "SELECT name FROM ginonce_records_locks WHERE length(name) > 0 AND expires > ?", time.Now().UnixMilli())...)
	}
	l.Get = func(key string) string { return live("owner", key) }
	l.TTL = func(key string) time.Duration {
		expires, _ := strconv.ParseInt(live("expires", key), 10, 64)
		return time.Duration(expires-time.Now().UnixMilli()-1) * time.Millisecond // a database may round its clock up
	}
	l.Delete = func(key string) { d.Exec(t, db, "DELETE FROM ginonce_records_locks WHERE id = ?", id(key)) }
	l.Set = func(key, value string, ttl time.Duration) {
		orReplace := " ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, expires = excluded.expires"
		if d.Dialect == sqlstore.MySQL {
			orReplace = " ON DUPLICATE KEY UPDATE owner = VALUES(owner), expires = VALUES(expires)"
		}
		d.Exec(t, db, "INSERT INTO ginonce_records_locks VALUES (?, ?, ?, ?, 0, 0)"+orReplace,
			id(key), []byte(key), []byte(value), time.Now().Add(cmp.Or(ttl, 24*time.Hour)).UnixMilli())
	}
	return l
}

// servers has each once, and PgBouncer through pgxstore. Tests that a driver could change run on the others too.
const servers = "PostgreSQL|pgx pooled|MySQL|MariaDB"

// WithLocks runs a test of locks on every kind of store.
func WithLocks(t *testing.T, test func(t *testing.T, l *Locks)) {
	testkit.Both(t, func(t *testing.T, r *testkit.Redis) { test(t, locksOnRedis(r, nil)) })
	Each(t, "^(SQLite|"+servers+")$", func(t *testing.T, d Database) { test(t, LocksOn(t, d)) })
}

// WithProxiedLocks runs a test of locks on every kind of server, behind a proxy.
func WithProxiedLocks(t *testing.T, test func(t *testing.T, l *Locks)) {
	t.Parallel()
	t.Run("Redis", func(t *testing.T) {
		t.Parallel()
		test(t, locksOnRedis(testkit.Proxied(t)))
	})
	Each(t, "^("+servers+")$", func(t *testing.T, d Database) { test(t, ProxiedLocksOn(t, d)) })
}
