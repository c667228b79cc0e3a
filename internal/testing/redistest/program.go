package redistest

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// Program is the T of a command that is not a test.
type Program struct {
	mu       sync.Mutex
	cleanups []func()
}

// NewProgram returns a program that also cleans up when it is interrupted.
func NewProgram() *Program {
	p, interrupts := &Program{}, make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	go func() { p.Fatalf("%v", <-interrupts) }()
	return p
}

// Helper does nothing.
func (*Program) Helper() {}

// Cleanup has Close call fn.
func (p *Program) Cleanup(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, fn)
}

// TempDir returns a folder that Close removes.
func (p *Program) TempDir() string {
	dir, err := os.MkdirTemp("", "ginonce")
	p.Check(err)
	p.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Check ends the program if err is set.
func (p *Program) Check(err error) {
	if err != nil {
		p.Fatalf("%v", err)
	}
}

// Fatalf cleans up and exits.
func (p *Program) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	p.Close()
	os.Exit(1)
}

// Skipf is Fatalf: a command that cannot do its work has failed.
func (p *Program) Skipf(format string, args ...any) { p.Fatalf(format, args...) }

// Close runs the clean-ups so far, last first. The program may go on.
func (p *Program) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, cleanup := range slices.Backward(p.cleanups) {
		cleanup()
	}
	p.cleanups = nil
}
