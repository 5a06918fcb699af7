// Package health serves a bus's readiness and liveness over HTTP. It does not
// link OpenTelemetry.
package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/transports"
)

const defaultTimeout = 3 * time.Second

// Check returns nil when all is well. It must obey its context.
type Check func(context.Context) error

// Options configures [New]. Nil and the zero value mean the defaults.
type Options struct {
	// Ready holds further checks of readiness by name, such as a database's Ping.
	Ready map[string]Check

	// Timeout bounds one probe. 0 or less means 3 s.
	Timeout time.Duration
}

// Handler answers paths that end in /readyz and /livez with 200, or with 503 and
// the faults in plain text. That text may name hosts and message keys, so serve
// it where only operators can reach it.
//
// Readiness is [bus.Bus.Ready] and the further checks. Liveness fails only
// when the bus is closed outside a drain, because a restart mends nothing else.
//
// A path that ends in /stuckz always answers 200, with each subscription's
// backlog in this process, its stuck keys and what it has parked, as JSON.
type Handler struct {
	bus      *bus.Bus
	checks   map[string]Check
	timeout  time.Duration
	draining atomic.Bool
}

// New returns the probes of b.
func New(b *bus.Bus, opts *Options) *Handler {
	o := cmp.Or(opts, &Options{})
	return &Handler{bus: b, checks: maps.Clone(o.Ready), timeout: cmp.Or(max(o.Timeout, 0), defaultTimeout)}
}

// Drain fails readiness from now on, so that a load balancer sends no more
// requests to a process that is stopping.
func (h *Handler) Drain() { h.draining.Store(true) }

// ServeHTTP implements [http.Handler].
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	probe := h.ready
	switch path.Base(r.URL.Path) {
	case "readyz":
	case "livez":
		probe = h.live
	case "stuckz":
		h.serveStuck(r.Context(), w)
		return
	default:
		http.Error(w, "the probes are readyz, livez and stuckz", http.StatusNotFound)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), h.timeout)
	defer cancel()
	w.Header().Set("Cache-Control", "no-store")
	if err := probe(ctx); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, "ok")
}

// ready runs the checks at once, so that one which hangs does not use up the
// others' time and make them look broken too.
func (h *Handler) ready(ctx context.Context) error {
	if h.draining.Load() {
		return errors.New("draining")
	}
	faults := make([]error, 1+len(h.checks))
	var checking sync.WaitGroup
	for i, name := range slices.Sorted(maps.Keys(h.checks)) {
		checking.Go(func() {
			if err := run(ctx, h.checks[name]); err != nil {
				faults[1+i] = fmt.Errorf("%s: %w", name, err)
			}
		})
	}
	faults[0] = h.bus.Ready(ctx)
	checking.Wait()
	return errors.Join(faults...)
}

// run recovers, because net/http does so only for the request's own goroutine.
func run(ctx context.Context, check Check) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
		}
	}()
	return check(ctx)
}

// live must not wait for the broker, as Health would. The bus refuses a message
// without a topic by itself, and says first whether it is closed.
func (h *Handler) live(ctx context.Context) error {
	if !h.draining.Load() && errors.Is(h.bus.Publish(ctx, transports.Message{}), bus.ErrClosed) {
		return fmt.Errorf("bus: %w", bus.ErrClosed)
	}
	return nil
}
