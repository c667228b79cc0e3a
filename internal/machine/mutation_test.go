package machine_test

import (
	"encoding/json"
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var mutate = flag.Bool("mutate", false, "take each rule out in turn, and see that the exhaustive search then fails")

// rule is an if or a case under a comment that starts with "Rule:".
type rule struct {
	text, file string
	without    string // the file's source, with that branch never taken
}

func rulesIn(t *testing.T, file string) (rules []rule) {
	source, err := os.ReadFile(file)
	require.NoError(t, err)
	files := token.NewFileSet()
	tree, err := parser.ParseFile(files, file, source, parser.ParseComments)
	require.NoError(t, err)

	conditions := map[int][]ast.Expr{} // by line
	ast.Inspect(tree, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.IfStmt:
			conditions[files.Position(node.Pos()).Line] = []ast.Expr{node.Cond}
		case *ast.CaseClause:
			conditions[files.Position(node.Pos()).Line] = node.List
		}
		return true
	})
	for _, comment := range tree.Comments {
		text, isRule := strings.CutPrefix(strings.TrimSpace(comment.Text()), "Rule: ")
		if !isRule {
			continue
		}
		list := conditions[files.Position(comment.End()).Line+1]
		require.NotEmpty(t, list, "no if or case follows the rule %q", text)
		var never []string
		for _, condition := range list {
			never = append(never, "false && ("+string(source[files.Position(condition.Pos()).Offset:files.Position(condition.End()).Offset])+")")
		}
		from, to := files.Position(list[0].Pos()).Offset, files.Position(list[len(list)-1].End()).Offset
		rules = append(rules, rule{text, file, string(source[:from]) + strings.Join(never, " || ") + string(source[to:])})
	}
	return rules
}

func TestTheSearchFailsWithoutEachRule(t *testing.T) {
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	var rules []rule
	for _, file := range files {
		rules = append(rules, rulesIn(t, file)...)
	}
	require.NotEmpty(t, rules)
	if !*mutate {
		t.Skip("this rebuilds the package for each rule; ask for it with -mutate")
	}
	for _, r := range rules {
		t.Run(r.text, func(t *testing.T) {
			t.Parallel()
			original, err := filepath.Abs(r.file)
			require.NoError(t, err)
			mutant, overlay := filepath.Join(t.TempDir(), r.file), filepath.Join(t.TempDir(), "overlay.json")
			replacement, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: mutant}})
			require.NoError(t, os.WriteFile(mutant, []byte(r.without), 0o600))
			require.NoError(t, os.WriteFile(overlay, replacement, 0o600))

			out, _ := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "^TestExhaustiveSearch$", ".", "-depth", "4").CombinedOutput()
			assert.Contains(t, string(out), "BROKEN: ")
		})
	}
}
