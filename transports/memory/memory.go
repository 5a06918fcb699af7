// Package memory is a transport inside the process, for tests and examples.
// It keeps the same promises as the real ones, until the process ends.
//
//	memory://                  a private log, like Kafka
//	memory://name              a log shared by every bus that gives this name
//	memory://name?mode=queue   a broker that deletes on acknowledgement, like RabbitMQ
//
// A named broker outlives its buses.
package memory

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/lanebus/lanebus/transports"
)

func init() { transports.Register("memory", open) }

// Options configures [New]. Nil and the zero value mean a log.
type Options struct {
	// Queue makes a broker that keeps no history, like RabbitMQ.
	Queue bool
}

// Transport is a connection to a broker in memory.
type Transport struct {
	broker    *broker
	closed    chan struct{}
	closeOnce sync.Once
}

// New returns a transport with a broker of its own.
func New(opts *Options) *Transport {
	return newBroker(opts != nil && opts.Queue).connect()
}

var named = struct {
	sync.Mutex
	brokers map[string]*broker
}{brokers: map[string]*broker{}}

func open(_ context.Context, u transports.URL, _ *slog.Logger) (transports.Transport, error) {
	if err := u.CheckParams("mode"); err != nil {
		return nil, fmt.Errorf("memory: %w", err)
	}
	if len(u.Hosts) > 1 || u.User != "" || u.Password != "" || strings.Trim(u.Path, "/") != "" {
		return nil, errors.New("memory: the URL takes one name and nothing else: memory://name?mode=queue")
	}
	mode := strings.ToLower(u.Params["mode"])
	if mode != "" && mode != "log" && mode != "queue" {
		return nil, fmt.Errorf("memory: mode is %q, want log or queue", mode)
	}
	queue := mode == "queue"
	if len(u.Hosts) == 0 {
		return New(&Options{Queue: queue}), nil
	}
	name := u.Hosts[0]
	named.Lock()
	defer named.Unlock()
	b := named.brokers[name]
	if b == nil {
		b = newBroker(queue)
		named.brokers[name] = b
	}
	if mode != "" && b.queue != queue {
		return nil, fmt.Errorf("memory: broker %q is not in mode %s: %w", name, mode, transports.ErrMismatch)
	}
	return b.connect(), nil
}

// Close implements [transports.Transport].
func (t *Transport) Close() error {
	t.closeOnce.Do(func() { close(t.closed) })
	return nil
}

var errClosed = fmt.Errorf("memory: %w", transports.ErrClosed)

// lock takes the broker's mutex, unless the call should not start.
func (t *Transport) lock(ctx context.Context) error {
	select {
	case <-t.closed:
		return errClosed
	default:
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	t.broker.mu.Lock()
	return nil
}

func (t *Transport) unlock() { t.broker.mu.Unlock() }
