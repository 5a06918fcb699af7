package admin

import (
	"context"
	"fmt"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

// TailOptions configures [Tail]. Nil and the zero value mean from now.
type TailOptions struct {
	// From starts in a log's history.
	From Target

	// Ready is called once, when whatever is published will be seen.
	Ready func()
}

// Tail calls visit for each message of a topic, tombstones included, until ctx
// ends (returning nil) or visit fails. It takes nothing from a subscription and
// leaves nothing on the broker.
func Tail(ctx context.Context, b *bus.Bus, topic string, visit func(handler.Message[[]byte]) error, opts *TailOptions) error {
	var o TailOptions
	if opts != nil {
		o = *opts
	}
	if o.Ready == nil {
		o.Ready = func() {}
	}
	tailer, err := ability[transports.Tailer](b, "this transport cannot watch a topic without a subscription")
	if err == nil {
		err = transports.CheckTopicName(topic)
	}
	if err == nil {
		err = checkTarget(o.From, false)
	}
	if err == nil {
		err = tailer.Tail(ctx, topic, o.From, o.Ready, func(d transports.Delivery) error {
			d.Topic = topic
			return visit(unpack(d.Message))
		})
	}
	if err != nil {
		return fmt.Errorf("admin: tail %.249q: %w", topic, err)
	}
	return nil
}

// unpack shows a message with a broken envelope as it came, since that is the
// very one that an operator needs to see.
func unpack(wire transports.Message) handler.Message[[]byte] {
	if m, err := bus.Unpack(wire); err == nil {
		return m
	}
	meta := handler.Meta{ID: wire.ID, Topic: wire.Topic, Key: wire.Key, Time: wire.Time, Headers: wire.Headers}
	return handler.Message[[]byte]{Meta: meta, Data: wire.Body}
}
