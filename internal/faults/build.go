package main

import (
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
		for file, needs := range map[string]string{"sentinels.go": "event", "steps.go": "sqlstore"} {
			if _, err := os.Stat(filepath.Join(scratch, needs)); err != nil { // that release lacks what the file uses
				p.Check(os.Remove(filepath.Join(app, file)))
			}
		}
	}
	binary = filepath.Join(scratch, "app")
	run(module, "go", "build", "-o", binary, "./app")
	return binary
}
