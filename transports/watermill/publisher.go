package watermill

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
)

// defaultTimeout bounds the calls to which Watermill gives no context.
const defaultTimeout = 30 * time.Second

// PublisherOptions configures a [Publisher]. Nil and the zero value mean the defaults.
type PublisherOptions struct {
	// Key returns a message's key. Nil or "" means the metadata named
	// [transports.HeaderKey], and without that no key, so no order.
	Key func(topic string, msg *message.Message) string

	// Topic returns a topic's settings, such as its partitioner. Its Name is
	// ignored. Nil means the defaults.
	Topic func(name string) bus.Topic[[]byte]

	// Timeout bounds each call of Publish. 0 means 30 s.
	Timeout time.Duration
}

// Publisher is a [message.Publisher] that publishes through Lanebus.
type Publisher struct {
	to   bus.Publisher
	opts PublisherOptions
}

var _ message.Publisher = (*Publisher)(nil)

// NewPublisher returns a Watermill publisher over a bus, or over an outbox's Tx.
func NewPublisher(to bus.Publisher, opts *PublisherOptions) *Publisher {
	p := &Publisher{to: to}
	if opts != nil {
		p.opts = *opts
	}
	return p
}

// Publish sends msgs as one batch, with the result of [bus.Topic.Publish].
//
// It takes the values of the first message's context, such as the correlation,
// and not its cancellation: Watermill's middleware republishes messages whose
// context has ended, as PoisonQueue does after Timeout.
func (p *Publisher) Publish(topic string, msgs ...*message.Message) error {
	if len(msgs) == 0 {
		return nil
	}
	batch := make([]handler.Message[[]byte], len(msgs))
	for i, msg := range msgs {
		if msg == nil {
			return fmt.Errorf("watermill: publish to %.249q: %w: message %d is nil", topic, bus.ErrInvalid, i)
		}
		m := fromWatermill(topic, msg)
		if p.opts.Key != nil {
			m.Key = cmp.Or(p.opts.Key(topic, msg), m.Key)
		}
		batch[i].Meta = handler.Meta{ID: m.ID, Key: m.Key, Headers: m.Headers, Tombstone: m.Tombstone}
		batch[i].Data = m.Body
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(msgs[0].Context()), cmp.Or(p.opts.Timeout, defaultTimeout))
	defer cancel()
	return topicNamed(topic, p.opts.Topic).PublishMessages(ctx, p.to, batch...)
}

// Close does nothing: no message is buffered, and the bus stays its owner's. A
// Router calls it when its first handler stops, while others still publish.
func (p *Publisher) Close() error { return nil }

func topicNamed(name string, settings func(string) bus.Topic[[]byte]) bus.Topic[[]byte] {
	var topic bus.Topic[[]byte]
	if settings != nil {
		topic = settings(name)
	}
	topic.Name = name
	return topic
}
