package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

const (
	startLimit = 4 * time.Minute // generous, for a cluster on a busy machine
	stopLimit  = time.Minute
	probeLimit = 10 * time.Second
)

// Node is one server process, whose data and ports outlive it.
type Node struct {
	// Name is RabbitMQ's node name, or "kafka-N" for broker N, which is Nodes[N].
	Name string
	// Addr is the host and port of the plain listener.
	Addr string

	logFile    string
	command    func() *exec.Cmd
	answers    func(context.Context) error
	stopSignal syscall.Signal
	// quitSignal, if set, replaces kill -9 at the end, so that the server can
	// give back what the kernel would keep.
	quitSignal syscall.Signal

	mu      sync.Mutex
	process *Process
}

// Start starts the node unless it runs, and waits until it answers. A node of a
// cluster answers only once a majority is up.
func (n *Node) Start(ctx context.Context) error {
	process, err := n.launch()
	if err != nil {
		return fmt.Errorf("servers: start %s: %w", n.Name, err)
	}
	err = await(ctx, func(ctx context.Context) error {
		if !process.Running() {
			return errExited
		}
		return n.answers(ctx)
	})
	if err != nil {
		return fmt.Errorf("servers: %s does not answer: %w; its log ends:\n%s", n.Name, err, n.logTail())
	}
	return nil
}

// Kill ends the node as kill -9 does.
func (n *Node) Kill() { n.with((*Process).Kill) }

// Stop shuts the node down cleanly.
func (n *Node) Stop() { n.with(func(p *Process) { p.Stop(n.stopSignal, stopLimit) }) }

// Freeze suspends the node. Its sockets stay open.
func (n *Node) Freeze() { n.with((*Process).Freeze) }

// Thaw resumes a frozen node.
func (n *Node) Thaw() { n.with((*Process).Thaw) }

// Log returns what the node has logged in all its lives.
func (n *Node) Log() string {
	text, _ := os.ReadFile(n.logFile)
	return string(text)
}

func (n *Node) logTail() string {
	const limit = 4000
	text := n.Log()
	return text[max(0, len(text)-limit):]
}

func (n *Node) discard() {
	if n.quitSignal == 0 {
		n.Kill()
		return
	}
	n.with(func(p *Process) { p.Stop(n.quitSignal, stopLimit) })
}

func (n *Node) with(action func(*Process)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		action(n.process)
	}
}

func (n *Node) launch() (*Process, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil && n.process.Running() {
		return n.process, nil
	}
	log, err := os.OpenFile(n.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command := n.command()
	command.Stdout, command.Stderr = log, log
	n.process, err = Spawn(command)
	return n.process, err
}

var errExited = errors.New("the process has exited")

// await polls probe until it succeeds.
func await(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for {
		attempt, cancel := context.WithTimeout(ctx, probeLimit)
		err := probe(attempt)
		cancel()
		if err == nil || errors.Is(err, errExited) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (last answer: %w)", ctx.Err(), err)
		case <-time.After(150 * time.Millisecond):
		}
	}
}
