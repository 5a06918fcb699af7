package bus

import (
	"context"
	"fmt"

	"github.com/lanebus/lanebus/internal/eventsource"
	"github.com/lanebus/lanebus/internal/observe"
	"github.com/lanebus/lanebus/transports"
)

// Publisher takes encoded messages. A [*Bus] and an outbox's Tx are Publishers.
// Publish-side middleware wraps one, so it runs before the outbox insert and
// never again in the relay.
type Publisher interface {
	Publish(ctx context.Context, msgs ...transports.Message) error
}

// PublisherFunc makes a function a [Publisher].
type PublisherFunc func(ctx context.Context, msgs ...transports.Message) error

// Publish calls f.
func (f PublisherFunc) Publish(ctx context.Context, msgs ...transports.Message) error {
	return f(ctx, msgs...)
}

// Publish sends encoded messages as they are; most programs call
// [Topic.Publish] instead. Nil means that the broker has stored them all. Any
// error wraps a [*PublishError]. If one message breaks a limit, none is sent.
func (b *Bus) Publish(ctx context.Context, msgs ...transports.Message) error {
	if len(msgs) == 0 {
		return nil
	}
	if err := b.publish(ctx, msgs); err != nil {
		return publishFailed(msgs, err)
	}
	return nil
}

func (b *Bus) publish(ctx context.Context, msgs []transports.Message) error {
	observe.PublishIn(ctx).To(b.transport)
	if b.closed.Load() {
		return transports.Fail(len(msgs), Refused, ErrClosed)
	}
	if err := ctx.Err(); err != nil {
		return transports.Fail(len(msgs), Refused, err)
	}
	if err := transports.Check(msgs); err != nil {
		return err
	}
	// The source comes this late because a topic does not know its publisher.
	msgs = eventsource.Fill(msgs, b.opts.Source)
	b.conformity.check(b.opts.Logger, msgs)
	return b.transport.Publish(ctx, msgs)
}

func publishFailed(msgs []transports.Message, err error) error {
	failure := &PublishError{Results: transports.Results(len(msgs), err)}
	for i := range msgs {
		if msgs[i].Topic != msgs[0].Topic {
			return fmt.Errorf("bus: publish: %w", failure)
		}
	}
	return fmt.Errorf("bus: publish to %.249q: %w", msgs[0].Topic, failure)
}
