package feed

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lanebus/lanebus/internal/sqlstore"
)

var errGoexit = errors.New("a callback called runtime.Goexit")

// sink deals with events from the front, and moves the worker's checkpoint past
// those. It deals with at least one, or returns an error.
type sink[E any] func(context.Context, []Event[E]) error

// reader carries a source's events to a sink, reading one batch ahead.
type reader[E any] struct {
	*worker
	source Source[E]
	sink   sink[E]
}

type page[E any] struct {
	events []Event[E]
	err    error
	pause  time.Duration // the longest wait before the next read
}

func (r *reader[E]) follow(ctx context.Context) error {
	reading, cancel := context.WithCancel(ctx)
	pages, from := make(chan page[E]), r.lease.Position
	var ahead sync.WaitGroup
	ahead.Go(func() { r.readAhead(reading, from, pages) })
	defer ahead.Wait()
	defer cancel()

	// Users' code gets a goroutine of its own, which a Goexit may end.
	err := errGoexit
	var delivering sync.WaitGroup
	delivering.Go(func() { err = r.deliver(ctx, pages) })
	delivering.Wait()
	return err
}

func (r *reader[E]) deliver(ctx context.Context, pages <-chan page[E]) error {
	timeout := r.opts.Lease
	for !r.mustStop() {
		var trouble error
		select {
		case p, open := <-pages:
			if !open {
				return errGoexit
			}
			if p.err != nil {
				return p.err
			}
			timeout = r.opts.Lease + p.pause
			if err := r.drain(ctx, p.events); err != nil {
				return err
			}
		case <-time.After(timeout):
			trouble = fmt.Errorf("the source has held back the events after position %d for over %v", r.lease.Position, timeout)
		case <-r.stopping:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := r.report(ctx, trouble); errors.Is(err, sqlstore.ErrFenced) {
			return err
		}
	}
	return nil
}

func (r *reader[E]) drain(ctx context.Context, events []Event[E]) error {
	for len(events) > 0 && !r.mustStop() {
		if err := r.watched(ctx, events); err != nil {
			return err
		}
		for len(events) > 0 && events[0].Position <= r.lease.Position {
			events = events[1:]
		}
	}
	return nil
}

// watched reports a slow batch in this process only, because a projection's
// transaction has locked the row that would tell the others.
func (r *reader[E]) watched(ctx context.Context, events []Event[E]) error {
	from, reported := r.lease.Position, make(chan struct{})
	timer := time.AfterFunc(r.opts.Lease, func() {
		defer close(reported)
		r.slow.Add(1)
		r.log.Warn("feed: a batch is taking longer than the lease", "position", from)
	})
	defer func() {
		if !timer.Stop() {
			<-reported
			r.slow.Add(-1)
		}
	}()
	return r.sink(ctx, events)
}

// readAhead sends empty pages too, as a sign of life: one before each pause and one after it.
func (r *reader[E]) readAhead(ctx context.Context, after int64, pages chan<- page[E]) {
	defer close(pages)
	send := func(p page[E]) bool {
		select {
		case pages <- p:
			return p.err == nil
		case <-ctx.Done():
			return false
		}
	}
	for {
		woken := *r.wake.Load()
		events, err := r.read(ctx, after)
		if err != nil || len(events) > 0 {
			if !send(page[E]{events: events, err: err}) {
				return
			}
			after = events[len(events)-1].Position
			continue
		}
		if !send(page[E]{pause: r.opts.PollInterval}) {
			return
		}
		select {
		case <-time.After(r.opts.PollInterval):
		case <-woken:
		case <-ctx.Done():
		}
		if ctx.Err() != nil || !send(page[E]{}) {
			return
		}
	}
}

func (r *reader[E]) read(ctx context.Context, after int64) (events []Event[E], err error) {
	err = r.shielded(func() (err error) {
		events, err = r.source.Read(ctx, after, r.opts.BatchSize)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read after position %d: %w", after, err)
	}
	for i := range events {
		if events[i].Position <= after {
			return nil, fmt.Errorf("the source returned position %d after %d, want positions that rise", events[i].Position, after)
		}
		after = events[i].Position
	}
	return events, nil
}
