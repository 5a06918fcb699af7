package dbtest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	childVariable = "LANEBUS_TEST_CHILD"
	timeout       = 90 * time.Second
)

// Child is this test binary, running one test in another process.
type Child struct {
	command *exec.Cmd
	lines   chan string
	once    sync.Once
}

// Start runs the calling test again in a new process, which enters [InChild].
func Start(t *testing.T, db *DB, args ...string) *Child {
	t.Helper()
	test, _, _ := strings.Cut(t.Name(), "/")
	c := &Child{command: exec.Command(os.Args[0], "-test.run=^"+test+"$"), lines: make(chan string)}
	c.command.Env = append(os.Environ(), childVariable+"="+strings.Join(append([]string{string(db.Driver), db.URL}, args...), "\n"))
	_, err := c.command.StdinPipe() // it closes when this process ends, which ends the child
	Must(t, err)
	output, err := c.command.StdoutPipe()
	Must(t, err)
	c.command.Stderr = c.command.Stdout
	Must(t, c.command.Start())
	go func() {
		defer close(c.lines)
		for scanner := bufio.NewScanner(output); scanner.Scan(); {
			c.lines <- scanner.Text()
		}
	}()
	t.Cleanup(c.Kill)
	return c
}

// InChild reports whether this process is a [Child], and if so runs its part.
func InChild(t *testing.T, part func(db *DB, args []string)) bool {
	given := strings.Split(os.Getenv(childVariable), "\n")
	if len(given) < 2 {
		return false
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	part(Open(t, Driver(given[0]), given[1]), given[2:])
	return true
}

// Hang prints a line for [Child.Await], and then waits to be killed.
func Hang(line string) {
	fmt.Println(line)
	time.Sleep(time.Hour)
}

// Await reads the child's output up to the given line.
func (c *Child) Await(t *testing.T, want string) {
	t.Helper()
	for expired := time.After(timeout); ; {
		select {
		case line, open := <-c.lines:
			if line == want {
				return
			}
			if !open {
				t.Fatalf("the child ended before it said %q", want)
			}
			t.Log("child:", line)
		case <-expired:
			t.Fatalf("the child did not say %q", want)
		}
	}
}

// Signal sends the child a signal.
func (c *Child) Signal(t *testing.T, signal syscall.Signal) {
	t.Helper()
	Must(t, c.command.Process.Signal(signal))
}

// Kill ends the child as kill -9 does, and waits for it.
func (c *Child) Kill() {
	c.once.Do(func() {
		_ = c.command.Process.Kill()
		for range c.lines { //nolint:revive // the reader ends with the pipe
		}
		_ = c.command.Wait()
	})
}

// Background runs a blocking call until stop is called or the test ends.
func Background(t testing.TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := Receive(t, done); err != nil {
			t.Errorf("in the background: %v", err)
		}
	})
	t.Cleanup(stop)
	return stop
}

// Receive waits for a channel, but not for ever.
func Receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(timeout):
		t.Fatalf("nothing came in %v", timeout)
		panic("unreachable")
	}
}
