// Package bustest runs a real bus in memory for a test.
//
//	b := bustest.New(t, nil)
//	err := orders.Subscribe(ctx, b.Bus, "billing", charge, nil)
//	err = orders.Publish(ctx, b, order)
//	invoices := bustest.Published(b, invoiceTopic) // waits until the bus is idle
//
// It needs no sleeps, and works inside a [testing/synctest] bubble.
package bustest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports/memory"
)

const (
	defaultTimeout = 30 * time.Second
	shortDelay     = time.Millisecond
)

// Options configures [New]. Nil and the zero value mean the defaults.
type Options struct {
	// Bus is passed to the bus. A nil Logger means the test's output.
	Bus bus.Options

	// Twice delivers every message a second time, with the same ID, as a crash
	// would. It exposes a handler that is not idempotent.
	Twice bool

	// Queue makes the broker keep no history, like RabbitMQ: publishing to a
	// topic with no subscription fails. Otherwise it is a log, like Kafka.
	Queue bool

	// RealDelays keeps the waits between attempts, which are otherwise cut to a
	// millisecond. Inside a synctest bubble they cost no time.
	RealDelays bool

	// Timeout is how long [Bus.Wait] waits before it fails the test. 0 means 30 s.
	// Inside a synctest bubble it is measured on the bubble's clock.
	Timeout time.Duration
}

// Bus is a running bus that records what passes through it. Publish to it as it
// is, and subscribe to its Bus field.
type Bus struct {
	*bus.Bus

	t       testing.TB
	broker  *recorder
	timeout time.Duration
	store   store

	mu       sync.Mutex
	outboxes []*outbox.Outbox
}

// New starts a bus, which stops when the test ends. Inside a synctest bubble,
// call it in the bubble.
func New(t testing.TB, opts *Options) *Bus {
	t.Helper()
	o := *cmp.Or(opts, &Options{})
	if o.Timeout < 0 {
		t.Fatalf("bustest: Timeout is %v, want 0 or more", o.Timeout)
	}
	if o.Bus.Logger == nil {
		o.Bus.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	if !o.RealDelays {
		o.Bus.Middleware = slices.Concat([]handler.Middleware{hurry}, o.Bus.Middleware)
		o.Bus.Configure = withShortDelays(o.Bus.Configure)
	}
	broker := &recorder{Transport: memory.New(&memory.Options{Queue: o.Queue}), twice: o.Twice}
	inner, err := bus.New(broker, &o.Bus)
	if err != nil {
		t.Fatal(err)
	}
	b := &Bus{Bus: inner, t: t, broker: broker, timeout: cmp.Or(o.Timeout, defaultTimeout)}
	t.Cleanup(func() {
		if err := inner.Close(); err != nil {
			t.Error(err)
		}
	})
	b.start(inner.Run)
	return b
}

// start calls run until the test ends.
func (b *Bus) start(run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, bus.ErrClosed) {
			b.t.Errorf("bustest: %v", err)
		}
	})
	b.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

// withShortDelays leaves a delay that the bus refuses as it is, so that the test
// meets the error that production would.
func withShortDelays(configure func(string, string, *bus.SubscribeOptions)) func(string, string, *bus.SubscribeOptions) {
	return func(topic, subscription string, opts *bus.SubscribeOptions) {
		if configure != nil {
			configure(topic, subscription, opts)
		}
		if r := &opts.Retry; r.Delay >= 0 && (r.MaxDelay == 0 || r.MaxDelay >= r.Delay) {
			r.Delay, r.MaxDelay = shortDelay, shortDelay
		}
	}
}

// hurry cuts the delays that a handler chooses, and keeps its outcome.
func hurry(next handler.Raw) handler.Raw {
	return func(ctx context.Context, m handler.Message[[]byte]) error {
		err := next(ctx, m)
		switch outcome, delay := handler.OutcomeOf(err); {
		case delay > shortDelay && outcome == handler.OutcomeRetry:
			return handler.RetryAfter(shortDelay, err)
		case delay > shortDelay && outcome == handler.OutcomeUnavailable:
			return handler.Unavailable(handler.RetryAfter(shortDelay, err))
		}
		return err
	}
}
