//go:build !unix

package redistest

import "os"

// Pause skips the test.
func Pause(t T, _ *os.Process) { t.Skipf("skipped: this system cannot pause a process") }

// Resume does nothing.
func Resume(T, *os.Process) {}
