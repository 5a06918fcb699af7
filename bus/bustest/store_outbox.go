package bustest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/internal/eventsource"
	"github.com/lanebus/lanebus/transports"
)

// writes is what a transaction does to the outbox if it commits.
type writes struct {
	now, later []transports.Message // the Time of a later one is when it is due
	cancelled  []string
}

// memoryOutbox is the outbox of a [Store].
type memoryOutbox struct {
	bus *Bus

	mu        sync.Mutex
	scheduled []transports.Message // in the order in which they fall due
	timer     *time.Timer
}

func newMemoryOutbox(b *Bus) *memoryOutbox {
	o := &memoryOutbox{bus: b}
	o.timer = time.AfterFunc(time.Hour, func() { o.commit(&writes{}) })
	b.t.Cleanup(func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.timer.Stop()
		o.scheduled = nil
	})
	return o
}

// commit applies w, and publishes all that is due.
func (o *memoryOutbox) commit(w *writes) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.scheduled = append(slices.DeleteFunc(o.scheduled, hasID(w.cancelled)), w.later...)
	slices.SortStableFunc(o.scheduled, func(a, b transports.Message) int { return a.Time.Compare(b.Time) })
	ready := w.now
	for len(o.scheduled) > 0 && time.Until(o.scheduled[0].Time) <= 0 {
		ready, o.scheduled = append(ready, o.scheduled[0]), o.scheduled[1:]
	}
	if len(o.scheduled) > 0 {
		o.timer.Reset(time.Until(o.scheduled[0].Time))
	}
	// A real outbox would hold them, and Wait would fail the test.
	if err := o.bus.Publish(context.Background(), ready...); err != nil && !errors.Is(err, bus.ErrClosed) {
		o.bus.t.Errorf("bustest: committed messages cannot leave the outbox: %v", err)
	}
}

func hasID(ids []string) func(transports.Message) bool {
	return func(m transports.Message) bool { return slices.Contains(ids, m.ID) }
}

// memoryWriter is a transaction's side of a [memoryOutbox].
type memoryWriter struct {
	outbox *memoryOutbox
	in     func(context.Context, func(*writes)) error
}

// admit checks msgs as a real outbox does, and copies them.
func (w memoryWriter) admit(msgs []transports.Message) ([]transports.Message, error) {
	msgs = slices.Clone(eventsource.Fill(msgs, w.outbox.bus.Source()))
	for i := range msgs {
		msgs[i].Body, msgs[i].Headers = bytes.Clone(msgs[i].Body), maps.Clone(msgs[i].Headers)
	}
	return msgs, transports.Check(msgs)
}

func (w memoryWriter) Publish(ctx context.Context, msgs ...transports.Message) error {
	msgs, err := w.admit(msgs)
	if err != nil {
		return err
	}
	return w.in(ctx, func(tx *writes) { tx.now = append(tx.now, msgs...) })
}

func (w memoryWriter) At(due time.Time) bus.Publisher {
	const eventTime = transports.EventPrefix + "time"
	return bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
		if due.IsZero() {
			return transports.Fail(len(msgs), transports.Refused, fmt.Errorf("%w: the due time is not set", bus.ErrInvalid))
		}
		msgs, err := w.admit(msgs)
		if err != nil {
			return err
		}
		for i := range msgs {
			msgs[i].Time = due
			if _, isEvent := msgs[i].Headers[eventTime]; isEvent {
				msgs[i].Headers[eventTime] = due.UTC().Format(time.RFC3339Nano)
			}
		}
		return w.in(ctx, func(tx *writes) { tx.later = append(tx.later, msgs...) })
	})
}

func (w memoryWriter) Cancel(ctx context.Context, ids ...string) (n int, err error) {
	w.outbox.mu.Lock()
	committed := slices.Clone(w.outbox.scheduled)
	w.outbox.mu.Unlock()
	err = w.in(ctx, func(tx *writes) {
		visible := append(slices.DeleteFunc(committed, hasID(tx.cancelled)), tx.later...)
		n = len(visible) - len(slices.DeleteFunc(visible, hasID(ids)))
		tx.later, tx.cancelled = slices.DeleteFunc(tx.later, hasID(ids)), append(tx.cancelled, ids...)
	})
	return n, err
}
