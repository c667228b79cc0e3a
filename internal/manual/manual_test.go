// Package manual_test holds the code of the docs, and keeps the docs true to the tree.
package manual_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testkit"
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

func TestLinksLeadSomewhere(t *testing.T) {
	for name, page := range files(t, ".md") {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)[#)]`).FindAllStringSubmatch(page, -1) {
			_, err := fs.Stat(tree, path.Join(path.Dir(name), link[1]))
			assert.NoError(t, err, name)
		}
	}
}

func TestTheGuardsLinkNeitherMiniredisNorPrometheus(t *testing.T) {
	linked, err := exec.Command("go", "list", "-deps", "../../component/...", "../../middleware/...").Output()
	require.NoError(t, err)
	assert.Contains(t, string(linked), "go-redis")
	assert.NotRegexp(t, "miniredis|prometheus|testify", string(linked))
}
