package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/internal/ids"
	"github.com/lanebus/lanebus/internal/keyhash"
	"github.com/lanebus/lanebus/transports"
)

const (
	routingSlots = 64
	prefetch     = 1024
	ackEvery     = prefetch / 4
	ackInterval  = 50 * time.Millisecond
)

// routingKeys holds each key's slot.
var routingKeys = func() (slots [len(keyNames)]string) {
	for i, key := range keyNames {
		slots[i] = strconv.Itoa(keyhash.Partition(transports.Murmur2, key, routingSlots))
	}
	return slots
}()

// rawAMQP is amqp091-go with pipelined confirms and cumulative acknowledgements.
// Its messages are bare bodies, with no ID and no header, unless it is given some.
type rawAMQP struct {
	exchange   string
	queues     []string
	publishing *amqp.Channel
	consuming  *amqp.Connection
	headers    headersOf // nil for none
}

type headersOf func(body []byte) amqp.Table

// watermillHeaders is what Watermill's own publisher would add.
func watermillHeaders([]byte) amqp.Table { return amqp.Table{transports.HeaderID: uuid.NewString()} }

func lanebusHeaders(body []byte) amqp.Table {
	now := time.Now().UTC()
	return amqp.Table{transports.HeaderID: ids.New(now), transports.HeaderKey: keyOf(body), transports.HeaderTime: now.Format(time.RFC3339Nano)}
}

// openRawAMQPWithHeaders tells what our three headers cost from what our code does.
func openRawAMQPWithHeaders(_ context.Context, r *round) (client, error) {
	c, err := newRawAMQP(r, partitions)
	if err == nil {
		c.headers = lanebusHeaders
	}
	return c, err
}

func openRawAMQP(queues int) openClient {
	return func(_ context.Context, r *round) (client, error) { return newRawAMQP(r, queues) }
}

func newRawAMQP(r *round, queues int) (*rawAMQP, error) {
	var connections [2]*amqp.Connection
	for i := range connections {
		conn, err := amqp.Dial(r.brokerURL())
		if err != nil {
			return nil, err
		}
		r.closeAtEnd(conn)
		connections[i] = conn
	}
	ch, err := connections[0].Channel()
	if err != nil {
		return nil, err
	}
	c := &rawAMQP{exchange: r.topic, queues: rawQueues(r.topic)[:queues], publishing: ch, consuming: connections[1]}
	return c, errors.Join(c.declare(), ch.Confirm(false))
}

func rawQueues(topic string) (names []string) {
	for i := range partitions {
		names = append(names, fmt.Sprintf("%s.raw.%d", topic, i))
	}
	return names
}

func rawRouter(topic string) string { return topic + ".raw" }

// declare binds one quorum queue to the fanout, or builds what Lanebus does: a
// direct exchange behind it that spreads the slots over single-consumer queues.
func (c *rawAMQP) declare() error {
	ch, sharded := c.publishing, len(c.queues) > 1
	if err := ch.ExchangeDeclare(c.exchange, amqp.ExchangeFanout, true, false, false, false, nil); err != nil {
		return err
	}
	for _, queue := range c.queues {
		args := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, amqp.SingleActiveConsumerArg: sharded}
		if _, err := ch.QueueDeclare(queue, true, false, false, false, args); err != nil {
			return err
		}
	}
	if !sharded {
		return ch.QueueBind(c.queues[0], "", c.exchange, false, nil)
	}
	router := rawRouter(c.exchange)
	if err := ch.ExchangeDeclare(router, amqp.ExchangeDirect, true, false, true, false, nil); err != nil {
		return err
	}
	for slot := range routingSlots {
		if err := ch.QueueBind(c.queues[slot%len(c.queues)], strconv.Itoa(slot), router, true, nil); err != nil {
			return err
		}
	}
	return ch.ExchangeBind(router, "", c.exchange, false, nil)
}

func (c *rawAMQP) publish(ctx context.Context, bodies [][]byte) error {
	confirms := make([]*amqp.DeferredConfirmation, len(bodies))
	for i, body := range bodies {
		m := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body}
		if c.headers != nil {
			m.Headers = c.headers(body)
		}
		var err error
		if confirms[i], err = c.publishing.PublishWithDeferredConfirm(c.exchange, routingKeys[keyIndex(body)], false, false, m); err != nil {
			return err
		}
	}
	for _, confirm := range confirms {
		stored, err := confirm.WaitContext(ctx)
		if err != nil {
			return err
		}
		if !stored {
			return errors.New("RabbitMQ did not confirm a message")
		}
	}
	return nil
}

func (c *rawAMQP) fill(ctx context.Context, bodies [][]byte) error { return c.publish(ctx, bodies) }

func (c *rawAMQP) consume(ctx context.Context, handle func([]byte) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, queue := range c.queues {
		group.Go(func() error { return c.consumeQueue(ctx, queue, handle) })
	}
	return group.Wait()
}

func (c *rawAMQP) consumeQueue(ctx context.Context, queue string, handle func([]byte) error) error {
	ch, err := c.consuming.Channel()
	if err != nil {
		return err
	}
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	tick := time.NewTicker(ackInterval)
	defer tick.Stop()
	var handled, acked uint64
	for {
		select {
		case d, open := <-deliveries:
			if !open {
				return amqp.ErrClosed
			}
			if err := handle(d.Body); err != nil {
				return err
			}
			if handled = d.DeliveryTag; handled-acked < ackEvery {
				continue
			}
		case <-tick.C:
			if ctx.Err() != nil {
				return ch.Close()
			}
		}
		if handled > acked {
			if err := ch.Ack(handled, true); err != nil {
				return err
			}
			acked = handled
		}
	}
}
