package memory

import (
	"context"
	"fmt"

	"github.com/lanebus/lanebus/transports"
)

// maxTailBacklog ends a tail that falls this far behind.
const maxTailBacklog = 1 << 20

type tail struct {
	entries []entry
	wake    chan struct{}
	overrun bool
}

func (t *topic) feedTails(e entry) {
	for tail := range t.tails {
		if len(tail.entries) < maxTailBacklog {
			tail.entries = append(tail.entries, e)
		} else {
			tail.overrun = true
		}
		signal(tail.wake)
	}
}

// Tail implements [transports.Tailer].
func (t *Transport) Tail(ctx context.Context, name string, from transports.Target, ready func(), visit func(transports.Delivery) error) error {
	topic, tail, err := t.attachTail(ctx, name, from)
	if err != nil {
		return err
	}
	defer func() {
		t.broker.mu.Lock()
		defer t.unlock()
		delete(topic.tails, tail)
	}()
	ready()
	for {
		t.broker.mu.Lock()
		entries, overrun := tail.entries, tail.overrun
		tail.entries = nil
		t.unlock()
		for i := 0; i < len(entries) && ctx.Err() == nil; i++ {
			if err := visit(transports.Delivery{Message: entries[i].Message, Position: entries[i].position}); err != nil {
				return err
			}
		}
		if overrun {
			return fmt.Errorf("memory: the tail of %q fell %d messages behind", name, maxTailBacklog)
		}
		select {
		case <-tail.wake:
		case <-ctx.Done():
			return nil
		case <-t.closed:
			return errClosed
		}
	}
}

func (t *Transport) attachTail(ctx context.Context, name string, from transports.Target) (*topic, *tail, error) {
	history := from.Start == transports.Earliest || !from.Time.IsZero() || from.Offsets != nil
	if history && t.broker.queue {
		return nil, nil, errNoHistory
	}
	if err := t.lock(ctx); err != nil {
		return nil, nil, err
	}
	defer t.unlock()
	topic, err := t.broker.findTopic(name)
	if err != nil {
		return nil, nil, err
	}
	attached := &tail{wake: make(chan struct{}, 1)}
	for partition := range topic.logs {
		if _, named := from.Offsets[partition]; history && (named || from.Offsets == nil) {
			attached.entries = append(attached.entries, topic.since(partition, from)...)
		}
	}
	if topic.tails == nil {
		topic.tails = map[*tail]struct{}{}
	}
	topic.tails[attached] = struct{}{}
	return topic, attached, nil
}
