package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/ginonce/ginonce/internal/redistest"
)

// buildApp returns the server's program, with the library of this tree or of a git revision.
func buildApp(p *redistest.Program, revision string) (binary string) {
	run := func(dir string, command ...string) {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Dir, cmd.Stderr = dir, os.Stderr
		p.Check(cmd.Run())
	}
	scratch, module := p.TempDir(), "."
	if revision != "" {
		archive := filepath.Join(scratch, "tree.tar")
		run("../..", "git", "archive", "--output", archive, "--end-of-options", revision)
		run(scratch, "tar", "xf", archive)
		module = filepath.Join(scratch, "internal", "faults")
		app := filepath.Join(module, "app")
		p.Check(os.RemoveAll(app))
		p.Check(os.CopyFS(app, os.DirFS("app")))
		options, err := os.ReadFile(filepath.Join(scratch, "redis", "options.go"))
		p.Check(err)
		if !bytes.Contains(options, []byte("func WithSentinels(")) {
			p.Check(os.Remove(filepath.Join(app, "sentinels.go")))
		}
	}
	binary = filepath.Join(scratch, "app")
	run(module, "go", "build", "-o", binary, "./app")
	return binary
}
