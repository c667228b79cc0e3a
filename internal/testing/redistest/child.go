package redistest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// Child is another process, spoken to in lines.
type Child struct {
	*os.Process
	t       T
	command *exec.Cmd
	stdin   io.Writer
	stdout  *bufio.Scanner
}

// StartChild runs this program again, with a NAME=value added to its environment.
func StartChild(t T, variable string) *Child {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatalf("%v", err)
	}
	command := exec.Command(self)
	command.Env = append(os.Environ(), variable)
	return StartCommand(t, command)
}

// StartCommand runs any program as a child.
func StartCommand(t T, command *exec.Cmd) *Child {
	t.Helper()
	command.Stderr = os.Stderr
	stdin, inErr := command.StdinPipe()
	stdout, outErr := command.StdoutPipe()
	if err := errors.Join(inErr, outErr, command.Start()); err != nil {
		t.Fatalf("starting a child: %v", err)
	}
	c := &Child{Process: command.Process, t: t, command: command, stdin: stdin, stdout: bufio.NewScanner(stdout)}
	t.Cleanup(c.End)
	return c
}

// Say sends the child a line.
func (c *Child) Say(line string) { _, _ = fmt.Fprintln(c.stdin, line) }

// Hear returns the child's next line.
func (c *Child) Hear() string {
	c.t.Helper()
	if !c.stdout.Scan() {
		c.t.Fatalf("the child has ended")
	}
	return c.stdout.Text()
}

// End kills the child, if it lives, and waits for it.
func (c *Child) End() {
	_ = c.Kill()
	_ = c.command.Wait()
}
