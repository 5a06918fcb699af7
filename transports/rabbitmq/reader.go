package rabbitmq

import (
	"context"
	"fmt"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	consumerTag = "lanebus"
	priorityArg = "x-priority"

	notConsuming = fencePriority
)

// reader keeps a member attached to one queue. Each attachment has a channel to
// itself, because only closing a channel gives messages back in order.
type reader struct {
	*consumer
	partition int
	queue     string
	joined    bool

	wanted  atomic.Int32 // the priority that the member's seat gives it
	current atomic.Int32 // the priority that it consumes with
	rival   atomic.Int32 // the highest that others have claimed since it began to
	nudge   chan struct{}
}

func newReader(c *consumer, partition int, queue string) *reader {
	r := &reader{consumer: c, partition: partition, queue: queue, nudge: make(chan struct{}, 1)}
	r.current.Store(notConsuming)
	return r
}

func (r *reader) setPriority(priority int) {
	r.wanted.Store(int32(priority))
	signal(r.nudge)
}

// rivalled notes another member's claim. Only the seating calls it.
func (r *reader) rivalled(priority int) {
	if priority > int(r.rival.Load()) {
		r.rival.Store(int32(priority))
		signal(r.nudge)
	}
}

func (r *reader) run(ctx context.Context) error {
	for ctx.Err() == nil {
		a, err := r.attach(ctx)
		if err != nil {
			err = unlessStopped(ctx, err)
		} else {
			err = a.serve(ctx)
		}
		if err != nil {
			return fmt.Errorf("queue %q: %w", r.queue, r.conn.explain(err))
		}
	}
	return nil
}

func (r *reader) attach(ctx context.Context) (*attachment, error) {
	defer r.conn.guard(ctx, leaveTimeout)()
	ch, err := r.conn.client.Channel()
	if err != nil {
		return nil, err
	}
	a := &attachment{reader: r, ch: ch, closes: ch.NotifyClose(make(chan *amqp.Error, 1)), priority: r.wanted.Load()}
	if err := ch.Qos(r.prefetch, 0, false); err != nil {
		return nil, err
	}
	var args amqp.Table
	if a.priority != standingPriority {
		args = amqp.Table{priorityArg: a.priority}
	}
	r.rival.Store(notConsuming)
	if a.deliveries, err = ch.Consume(r.queue, consumerTag, false, false, false, false, args); err != nil {
		return nil, err
	}
	r.current.Store(a.priority)
	signal(r.claimed)
	if !r.joined {
		if r.joined = true; r.detached.Add(-1) == 0 {
			r.member.Joined()
		}
	}
	return a, nil
}

// fence returns once the queue has the acknowledgements sent on ch. The broker
// holds a burst of them back, and drops it if the channel closes; but consuming
// and cancelling wait for the queue. Cancelling the real consumer instead would
// start the next one ahead of the messages that this one has yet to give back.
func fence(ch *amqp.Channel, queue string) error {
	const tag = consumerTag + "-fence"
	if err := ch.Qos(1, 0, false); err != nil {
		return err
	}
	if _, err := ch.Consume(queue, tag, false, false, false, false, amqp.Table{priorityArg: int32(fencePriority)}); err != nil {
		return err
	}
	return ch.Cancel(tag, false)
}
