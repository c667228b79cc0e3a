package stage

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
)

const (
	settingsVariable = "GINONCE_EXAMPLE_COPY"
	stopHeader       = "X-Stop-At"
)

// IsCopy reports whether this process is a Copy, and if so fills in its settings.
func IsCopy(settings any) bool {
	return json.Unmarshal([]byte(os.Getenv(settingsVariable)), settings) == nil
}

// ServeAsCopy serves until the program that started this one ends.
func ServeAsCopy(handler http.Handler) error {
	url, stop, err := Listen("127.0.0.1:0", handler)
	if err != nil {
		return err
	}
	fmt.Println(url)
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, stop())
}

// Point is a place at which a Copy can be killed. Anywhere else it does nothing.
func Point(c *gin.Context, name string) {
	if c.GetHeader(stopHeader) == name && os.Getenv(settingsVariable) != "" {
		fmt.Println(name)
		select {}
	}
}

// Copy is this program, serving in a process of its own.
type Copy struct {
	url     string
	process *exec.Cmd
	lines   *bufio.Scanner
}

// StartCopy returns once the copy serves.
func StartCopy(ctx context.Context, settings any) (*Copy, error) {
	self, selfErr := os.Executable()
	text, textErr := json.Marshal(settings)
	process := exec.CommandContext(ctx, self)
	process.Env, process.Stderr = append(os.Environ(), settingsVariable+"="+string(text)), os.Stderr
	_, inErr := process.StdinPipe()
	out, outErr := process.StdoutPipe()
	if err := errors.Join(selfErr, textErr, inErr, outErr); err != nil {
		return nil, err
	}
	if err := process.Start(); err != nil {
		return nil, err
	}
	c := &Copy{process: process, lines: bufio.NewScanner(out)}
	if !c.lines.Scan() {
		return nil, errors.Join(errors.New("the server did not start"), process.Wait())
	}
	c.url = c.lines.Text()
	return c, nil
}

// Kill is kill -9.
func (c *Copy) Kill() {
	_ = c.process.Process.Kill() // it may have ended already
	_ = c.process.Wait()
}

// Request is one operation of a client's.
type Request struct{ Path, Key, Body string }

// KillAt sends a request, and kills the copy when that has come to a Point.
func (c *Copy) KillAt(ctx context.Context, point string, r Request) error {
	defer c.Kill()
	reached, answered := make(chan bool, 1), make(chan struct{})
	go func() { reached <- c.lines.Scan() }()
	go func() {
		defer close(answered)
		_, _, _ = c.post(ctx, r, point) // it is meant to fail
	}()
	select {
	case ok := <-reached:
		if ok {
			return nil
		}
	case <-answered:
	}
	return fmt.Errorf("the server never came to the point %q", point)
}

// Send retries a request for as long as a client should, and returns its successful answer.
func (c *Copy) Send(ctx context.Context, r Request) (answer string, err error) {
	for giveUp := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		status, answer, err := c.post(ctx, r, "")
		switch {
		case err != nil, status/100 == 2:
			return answer, err
		case status != http.StatusConflict && status != http.StatusServiceUnavailable, time.Now().After(giveUp):
			return "", fmt.Errorf("%s: %d %s", r.Path, status, answer)
		}
	}
}

func (c *Copy) post(ctx context.Context, r Request, point string) (status int, answer string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+r.Path, strings.NewReader(r.Body))
	if err != nil {
		return 0, "", err
	}
	request.Header = http.Header{"X-User": {"ann"}, "Idempotency-Key": {r.Key}, "Content-Type": {"application/json"}, stopHeader: {point}}
	return send(request)
}
