package main

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/ginonce/ginonce/internal/redistest"
)

// buildApp returns the server's program.
func buildApp(p *redistest.Program) (binary string) {
	binary = filepath.Join(p.TempDir(), "app")
	build := exec.Command("go", "build", "-o", binary, "./app")
	build.Stderr = os.Stderr
	p.Check(build.Run())
	return binary
}
