// Package upgrade_test builds the programs in testdata with earlier releases and with this tree, and has them share a store.
package upgrade_test

import (
	"crypto/rand"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/sqlstore"
)

func TestMain(m *testing.M) { sqltest.Main(m) }

// build builds a program of testdata with the library of a git revision, or of this tree.
func build(t *testing.T, revision, program string) (binary string) {
	run := func(dir string, command ...string) error {
		cmd := exec.Command(command[0], command[1:]...)
		// The race detector would slow the build. Without -trimpath, no build in a new folder could use the cache.
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOFLAGS="+os.Getenv("GOFLAGS")+" -trimpath -race=false")
		out, err := cmd.CombinedOutput()
		t.Logf("%s", out)
		return err
	}
	scratch, tree, folder := t.TempDir(), "../..", "./internal/upgrade/testdata/"+program
	if revision != "" {
		err := run(tree, "git", "archive", "--output", filepath.Join(scratch, "tree.tar"), revision)
		if err != nil && os.Getenv("CI") == "" {
			t.Skip("this needs git, and the project's history")
		}
		require.NoError(t, err)
		tree = scratch
		require.NoError(t, run(tree, "tar", "xf", "tree.tar"))
		require.NoError(t, os.RemoveAll(filepath.Join(tree, folder)))
		require.NoError(t, os.CopyFS(filepath.Join(tree, folder), os.DirFS("testdata/"+program)))
	}
	binary = filepath.Join(scratch, program)
	require.NoError(t, run(tree, "go", "build", "-o", binary, folder))
	return binary
}

// store is where servers keep their records.
type store struct {
	driver, address string
	database        *sqltest.Database                            // nil for Redis
	openSealed      func(t *testing.T, secret []byte) once.Store // in this process
}

func onEachStore(t *testing.T, test func(t *testing.T, s store)) {
	t.Run("Redis", func(t *testing.T) {
		t.Parallel()
		url := testkit.Real(t).URL
		test(t, store{"redis", url, nil, func(t *testing.T, secret []byte) once.Store {
			return testkit.Open(t, url, redis.WithSecret(secret)).Records
		}})
	})
	sqltest.Each(t, "WAL|^PostgreSQL$|^MySQL|MariaDB", func(t *testing.T, d sqltest.Database) {
		test(t, store{d.Driver, d.DSN, &d, func(t *testing.T, secret []byte) once.Store {
			return sqltest.Open(t, d.Connect(t, 4), sqlstore.WithSecret(secret)).Records
		}})
	})
}

type server struct {
	*redistest.Child
	url string
}

func start(t *testing.T, binary string, args ...string) server {
	child := redistest.StartCommand(t, exec.Command(binary, args...))
	return server{child, "http://" + child.Hear()}
}

// order is one request, with its retries.
type order struct{ path, body, key string }

func newOrder(path, prefix string) order {
	key := rand.Text()
	return order{path, prefix + `{"order":"` + key + `","amount":5}`, key}
}

// send has the handler do as told.
func (s server) send(c order, do string) testkit.Response {
	return testkit.Send(http.DefaultClient, testkit.Request(http.MethodPost, s.url+c.path, c.body, "X-User", "ann", "Idempotency-Key", c.key, "X-Do", do))
}
