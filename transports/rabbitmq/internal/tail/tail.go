// Package tail shows what is published to a topic, and takes nothing from its subscriptions.
package tail

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/consume"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/topology"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/wire"
)

const (
	tailPrefetch = 64

	// maxTailBacklog keeps a stalled tail from filling the broker.
	maxTailBacklog = 100_000
)

// Run visits what is published to the topic from now on, through a temporary queue.
func Run(ctx context.Context, t *consume.Client, topic string, from transports.Target, ready func(), visit func(transports.Delivery) error) error {
	if from.Start == transports.Earliest || !from.Time.IsZero() || from.Offsets != nil {
		return conn.Wrap(topology.ErrNoHistory)
	}
	if err := transports.CheckTopicName(topic); err != nil {
		return conn.Wrap(err)
	}
	connection, err := t.Dialer.Dial(ctx, "tail "+topic)
	if err != nil {
		return conn.Wrap(conn.UnlessStopped(ctx, err))
	}
	defer connection.Close()
	tail := &tail{Session: conn.Session{Conn: connection}, topic: topic}
	fault := func(err error) error {
		return conn.Wrap(conn.UnlessStopped(ctx, fmt.Errorf("tail of topic %q: %w", topic, connection.Explain(err))))
	}
	deliveries, err := tail.attach(ctx)
	if err != nil {
		return fault(err)
	}
	defer tail.detach(ctx)
	ready()
	for ctx.Err() == nil {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return fault(consume.ErrCancelled)
			}
			if err := visit(t.Format.Decode(topic, &d)); err != nil {
				return err
			}
			if err := tail.passed(ctx, d.DeliveryTag); err != nil {
				return fault(err)
			}
		case <-ctx.Done():
		}
	}
	return nil
}

type tail struct {
	conn.Session
	topic, queue string
}

func (t *tail) attach(ctx context.Context) (<-chan amqp.Delivery, error) {
	defer t.Conn.Guard(ctx, 0)()
	if err := t.FindExchange(t.topic); err != nil {
		return nil, conn.Classify(err)
	}
	if err := t.findKeeper(); conn.Reply(err).Code == amqp.NotFound {
		return nil, fmt.Errorf("%w, and a tail would make the broker confirm messages that nothing keeps", transports.ErrNoSubscribers)
	} else if conn.Reply(err).Code == amqp.AccessRefused {
		t.Conn.Dialer.Logger.Warn("rabbitmq: no right to check that the topic has a subscription; if it has none, "+
			"the broker confirms messages that only this tail gets", "topic", t.topic, "error", err)
	} else if err != nil {
		return nil, err
	}
	if _, err := t.Channel(); err != nil {
		return nil, err
	}
	t.queue = fmt.Sprintf("%.220s:tail.%s", t.topic, rand.Text())
	args := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic, amqp.QueueMaxLenArg: int64(maxTailBacklog)}
	if _, err := t.Ch.QueueDeclare(t.queue, false, true, true, false, args); err != nil {
		return nil, err
	}
	if err := t.Ch.QueueBind(t.queue, "", t.topic, false, nil); err != nil {
		return nil, err
	}
	if err := t.Ch.Qos(tailPrefetch, 0, false); err != nil {
		return nil, err
	}
	return t.Ch.Consume(t.queue, consume.Tag, false, false, false, false, nil)
}

// findKeeper looks for a sign that something besides the tail gets the messages.
func (t *tail) findKeeper() error {
	if strings.HasSuffix(t.topic, transports.DeadLetterSuffix) {
		_, err := t.FindQueue(t.topic)
		return err
	}
	name := topology.SubscribedMarker(t.topic)
	return t.FindExchange(name[:min(len(name), wire.MaxShortString)])
}

// passed acknowledges now and then. It looks at the backlog first, since the
// queue can have dropped messages only if it is still full.
func (t *tail) passed(ctx context.Context, tag uint64) error {
	if tag%(tailPrefetch/2) != 0 {
		return nil
	}
	defer t.Conn.Guard(ctx, conn.GoodbyeTimeout)()
	ch := t.Ch
	q, err := t.FindQueue(t.queue)
	if err != nil {
		return err
	}
	if q.Messages >= maxTailBacklog-tailPrefetch {
		return fmt.Errorf("it fell %d messages behind", maxTailBacklog)
	}
	return ch.Ack(tag, true)
}

// detach deletes the queue now. The broker would do so a moment later.
func (t *tail) detach(ctx context.Context) {
	defer t.Conn.Guard(ctx, conn.GoodbyeTimeout)()
	_, _ = t.Ch.QueueDelete(t.queue, false, false, false)
}
