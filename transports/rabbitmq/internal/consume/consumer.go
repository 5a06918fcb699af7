package consume

import (
	"cmp"
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/membership"
)

// ErrCancelled is why deliveries end while their channel stays open.
var ErrCancelled = errors.New("the broker cancelled the consumer, as it does when the queue is deleted or a message is held too long")

var errOutranked = errors.New("the queue is to go to another member")

// batchBytes ends a batch of the client's deliveries, which the budget does not count yet.
const batchBytes = 1 << 20

// consumer is one consumer on one channel. The broker does not say which
// consumer is active, so ownership begins with the first delivery.
type consumer struct {
	*reader
	ch         *amqp.Channel
	closes     <-chan *amqp.Error
	tag        string
	inflow     *inflow
	deliveries <-chan amqp.Delivery // those that the inflow leaves
	batch      []transports.Delivery
	successor  <-chan amqp.Delivery // of the consumer that it steps down for, if any
	lastTag    uint64               // of the last delivery
	holding    bool                 // the coordinator knows that a message is unfinished

	window   transports.Window
	changed  <-chan struct{}
	waiting  buffer // received, and not yet taken by the window
	ledger   ledger
	progress transports.Progress
	acks     acks
	acked    bool
	ackTimer *time.Timer
}

// serve returns nil after a clean hand-over.
func (c *consumer) serve(ctx context.Context) error {
	c.acks.prefetch, c.ackTimer = c.prefetch, time.NewTimer(ackQuiet)
	c.ackTimer.Stop()
	defer c.ackTimer.Stop()
	c.waiting.budget = c.budget
	c.ledger = ledger{prefetch: c.prefetch, log: c.log.With("queue", c.queue)}
	err := c.pump(ctx)
	c.lastTag = max(c.lastTag, c.inflow.close())
	c.conn.Socket.RemoveTap(c.tag)
	var unread error
	if errors.Is(err, errSpool) {
		unread, err = err, nil // a clean hand-over repeats nothing, and leaves no dead consumer
	} else if errors.Is(err, errOutranked) {
		err = nil
	}
	c.coordinator.step(membership.Releasing{Queue: c.partition})
	c.waiting.discard()
	if c.window != nil {
		if err == nil {
			err = c.drain()
		}
		c.window.Lose()
	}
	defer c.conn.Guard(ctx, conn.LeaveTimeout)()
	if err == nil {
		err = c.release(ctx)
	}
	if err != nil && c.window == nil {
		err = conn.UnlessStopped(ctx, err)
	}
	c.close()
	c.coordinator.step(membership.Released{Queue: c.partition})
	return cmp.Or(err, unread)
}

// pump moves messages and acknowledgements until it is time to let go.
func (c *consumer) pump(ctx context.Context) error {
	for {
		var err error
		select {
		case d, ok := <-c.deliveries:
			if !ok {
				return c.whyEnded()
			}
			c.decodeArrived(&d)
			err = c.receive()
		case <-c.inflow.ready:
			if c.batch = c.inflow.collect(c.batch); len(c.batch) > 0 {
				err = c.receive()
			}
		case <-c.changed:
			c.review()
			if err = c.sendAcks(false); err == nil {
				err = c.waiting.offer(c.window)
			}
		case <-c.ackTimer.C:
			c.review() // a busy window signals seldom, so it may not have been quiet
			err = c.sendAcks(len(c.progress.Finished) == 0)
		case <-c.nudge:
			if c.coordinator.mustRelease(c.partition) {
				return nil
			}
		case <-ctx.Done():
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (c *consumer) whyEnded() error {
	if !c.ch.IsClosed() && c.conn.Alive() {
		return ErrCancelled
	}
	return conn.CloseReason(c.closes)
}

// decodeArrived makes the batch: what the inflow has, then d, then whatever else the client has.
func (c *consumer) decodeArrived(d *amqp.Delivery) {
	c.batch = c.inflow.collect(c.batch)
	n := 0
	for size, more := 0, true; more; {
		c.batch = append(c.batch, c.client.Format.Decode(c.sub.Topic, d))
		n++
		if size += int(weigh(&c.batch[len(c.batch)-1])); size >= batchBytes {
			break
		}
		select {
		case *d, more = <-c.deliveries:
		default:
			more = false
		}
	}
	c.inflow.received(n)
}

// receive passes the batch on. It returns errOutranked if ownership must not begin.
func (c *consumer) receive() error {
	defer clear(c.batch)
	c.delivered.Store(true)
	c.lastTag = uint64(c.batch[len(c.batch)-1].Position)
	if !c.holding {
		c.holding = true
		c.coordinator.step(membership.Delivered{Queue: c.partition})
	}
	if c.window == nil {
		if c.coordinator.mustRelease(c.partition) {
			return errOutranked
		}
		c.window = c.member.Own(c.partition, c.prefetch)
		c.changed = c.window.Changed()
	}
	for i := range c.batch {
		c.ledger.add(&c.batch[i])
	}
	return c.waiting.pass(c.batch, c.window)
}

// review reads the window's progress.
func (c *consumer) review() {
	c.window.Progress(&c.progress)
	c.ledger.review(&c.progress)
	c.inflow.unfinished.Store(int64(c.unfinished()))
	if c.holding && c.unfinished() == 0 {
		c.holding = false
		c.coordinator.step(membership.Finished{Queue: c.partition})
	}
}

// sendAcks sends what is due by the progress as it was last read, or with all, everything that has finished.
func (c *consumer) sendAcks(all bool) error {
	c.conn.Socket.Cork()
	defer c.conn.Socket.Uncork()
	wait, err := c.acks.settle(&c.progress, time.Now(), all, c.ack)
	c.progress.Finished = c.progress.Finished[:0]
	if wait > 0 {
		c.ackTimer.Reset(wait)
	} else {
		c.ackTimer.Stop()
	}
	if err != nil {
		return c.whyEnded()
	}
	return nil
}

func (c *consumer) ack(tag int64, multiple bool) error {
	c.acked = true
	return c.ch.Ack(uint64(tag), multiple)
}

// untaken counts the deliveries that the window has not taken. Tags count from 1.
func (c *consumer) untaken() int { return int(int64(c.lastTag) - max(c.progress.Next-1, 0)) }

func (c *consumer) unfinished() int { return len(c.progress.Unfinished) + c.untaken() }

// drain lets running handlers finish. It leaves their acknowledgements to release, because
// each acknowledgement would fetch a message that nobody here will handle.
func (c *consumer) drain() error {
	drained := c.window.Revoke()
	c.review()
	if err := c.sendAcks(true); err != nil {
		return err
	}
	for {
		select {
		case <-drained:
			c.window.Progress(&c.progress)
			return nil
		case d, ok := <-c.deliveries:
			if !ok {
				return c.whyEnded()
			}
			c.lastTag = d.DeliveryTag
		}
	}
}
