// Package manual_test holds the code of the docs, and keeps the docs true to the tree.
package manual_test

import (
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var tree = os.DirFS("../..")

func files(t *testing.T, extension string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && path.Ext(name) == extension {
			var data []byte
			data, err = fs.ReadFile(tree, name)
			texts[name] = string(data)
		}
		return err
	}))
	return texts
}

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestTheCodeInTheDocsIsCompiled(t *testing.T) {
	var compiled strings.Builder
	for _, source := range files(t, ".go") {
		compiled.WriteString(words(source))
	}
	blocks := 0
	for name, page := range files(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(page, -1) {
			blocks++
			assert.True(t, strings.Contains(compiled.String(), words(block[1])), "%s has code that no Go file has:\n%s", name, block[1])
		}
	}
	assert.Positive(t, blocks)
}

func anchors(page string) (names []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		plain := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(plain, " ", "-"))
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for name, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(page, -1) {
			target, anchor := path.Join(path.Dir(name), cmp.Or(link[1], path.Base(name))), link[2]
			_, err := fs.Stat(tree, target)
			assert.NoError(t, err, name)
			if anchor != "" {
				assert.Contains(t, anchors(pages[target]), anchor, name)
			}
		}
	}
}

const module = "github.com/ginonce/ginonce/"

func goTool(t *testing.T, args ...string) string {
	command := exec.Command("go", args...)
	command.Dir = "../.."
	out, err := command.Output()
	require.NoError(t, err)
	return string(out)
}

func TestImportsPointOneWay(t *testing.T) {
	const (
		redis   = `go-redis|internal/redis/|ginonce/redis`
		http    = `gin-gonic|net/http|internal/http/|ginonce/middleware`
		drivers = `pgx|lib/pq|go-sql-driver|modernc|gorm`
		extras  = drivers + `|miniredis|prometheus|testify|opentelemetry|ginonce/console`
	)
	for packages, forbidden := range map[string]string{
		"./internal/record":                        redis + "|" + http + "|database/sql\n|ginonce/component",
		"./component/once":                         redis + "|" + http,
		"./middleware/idempotency":                 redis + "|" + extras,
		"./examples/quickstart":                    extras + "|sqlstore|internal/sql/",
		"./sqlstore":                               redis + "|" + http + "|" + extras,
		"./sqlstore/pgxstore":                      redis + "|" + http + "|" + strings.TrimPrefix(extras, "pgx|"),
		"./examples/quickstart/pgx":                redis + "|" + strings.TrimPrefix(extras, "pgx|"),
		"./examples/quickstart/sql":                "pgx",
		"./console":                                redis + "|" + drivers + "|prometheus|opentelemetry",
		"./tracing":                                redis + "|gin-gonic|prometheus|internal/record",
		"./internal/http/...":                      redis + "|internal/record",
		"./internal/sql/dialect/...":               `internal/sql/(batch|locks|pool|records|schema|worktx)|internal/runner`,
		"./internal/sql/locks ./internal/sql/pool": `internal/sql/(records|schema)|dialect/(common|mysql|postgresql|sqlite)`,
		"./internal/redis/engine":                  `gin-gonic|internal/record|internal/lease`,
		"./component/lock ./redis":                 `gin-gonic|` + extras,
		"./middleware/dedup ./middleware/by":       extras,
		"./internal/lease ./internal/wait ./event": redis + "|" + http + "|internal/record",
	} {
		linked := goTool(t, append([]string{"list", "-deps"}, strings.Fields(packages)...)...)
		assert.Contains(t, linked, module)
		assert.Empty(t, regexp.MustCompile(forbidden).FindAllString(linked, -1), packages)
	}
}

func TestTheReferenceShowsOnlyPublicTypes(t *testing.T) {
	declaration := regexp.MustCompile(`(?m)^(func|type) .*`)
	hidden := regexp.MustCompile(`\b(engine|record|records|guard|keys|lease|report|wait)\.[A-Z]|\bsettings\b`)
	for name := range strings.FieldsSeq(goTool(t, "list", "./component/...", "./middleware/...", "./redis/...", "./sqlstore/...", "./client", "./console", "./tracing", "./event")) {
		declarations := declaration.FindAllString(goTool(t, "doc", "-all", name), -1)
		assert.NotEmpty(t, declarations, name)
		for _, line := range declarations {
			assert.NotRegexp(t, hidden, line, name)
		}
	}
}
