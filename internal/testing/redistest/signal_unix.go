//go:build unix

package redistest

import (
	"os"
	"syscall"
)

// Pause freezes a child process, and returns once all its threads stand still.
func Pause(t T, process *os.Process) {
	t.Helper()
	if err := process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatalf("pausing %d: %v", process.Pid, err)
	}
	var status syscall.WaitStatus
	_, _ = syscall.Wait4(process.Pid, &status, syscall.WUNTRACED, nil) // a process that is gone stands still too
}

// Resume ends a Pause.
func Resume(t T, process *os.Process) {
	t.Helper()
	if err := process.Signal(syscall.SIGCONT); err != nil {
		t.Fatalf("resuming %d: %v", process.Pid, err)
	}
}
