package rabbitmq

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/membership"
)

var errCancelled = errors.New("the broker cancelled the consumer, as it does when the queue is deleted or a message is held too long")

// attachment is one consumer on one channel. The broker does not say which
// consumer is active, so ownership begins with the first delivery.
type attachment struct {
	*reader
	ch         *amqp.Channel
	closes     <-chan *amqp.Error
	deliveries <-chan amqp.Delivery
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
func (a *attachment) serve(ctx context.Context) error {
	a.acks.prefetch, a.ackTimer = a.prefetch, time.NewTimer(ackQuiet)
	a.ackTimer.Stop()
	defer a.ackTimer.Stop()
	a.waiting.budget = a.budget
	a.ledger = ledger{prefetch: a.prefetch, log: a.log.With("queue", a.queue)}
	err := a.pump(ctx)
	a.coordinator.step(membership.Releasing{Queue: a.partition})
	a.waiting.discard()
	if a.window != nil {
		if err == nil {
			err = a.drain()
		}
		a.window.Lose()
	}
	defer a.conn.guard(ctx, leaveTimeout)()
	if err == nil {
		err = a.release(ctx)
	}
	if err != nil && a.window == nil {
		err = unlessStopped(ctx, err)
	}
	a.close()
	a.coordinator.step(membership.Released{Queue: a.partition})
	return err
}

// pump moves messages and acknowledgements until it is time to let go.
func (a *attachment) pump(ctx context.Context) error {
	for {
		var err error
		select {
		case d, ok := <-a.deliveries:
			if !ok {
				return a.whyEnded()
			}
			a.lastTag = d.DeliveryTag
			if !a.holding {
				a.holding = true
				a.coordinator.step(membership.Delivered{Queue: a.partition})
			}
			if a.window == nil {
				if a.coordinator.mustRelease(a.partition) {
					return nil
				}
				a.window = a.member.Own(a.partition, a.prefetch)
				a.changed = a.window.Changed()
			}
			a.receive(&d)
			err = a.waiting.offer(a.window)
		case <-a.changed:
			if err = a.acknowledge(false); err == nil {
				err = a.waiting.offer(a.window)
			}
		case <-a.ackTimer.C:
			err = a.acknowledge(true)
		case <-a.nudge:
			if a.coordinator.mustRelease(a.partition) {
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

func (a *attachment) whyEnded() error {
	if !a.ch.IsClosed() && a.conn.alive() {
		return errCancelled
	}
	return closeReason(a.closes)
}

// receive takes d and whatever else has arrived.
func (a *attachment) receive(d *amqp.Delivery) {
	for more := true; more; {
		a.lastTag = d.DeliveryTag
		delivery := a.client.Format.decode(a.sub.Topic, d)
		a.ledger.add(&delivery)
		a.waiting.add(delivery)
		if a.waiting.overflowed() {
			return // the window may have room, which saves a trip to the disk
		}
		select {
		case *d, more = <-a.deliveries:
		default:
			more = false
		}
	}
}

// acknowledge sends what is due, or with all, everything that has finished.
func (a *attachment) acknowledge(all bool) error {
	a.window.Progress(&a.progress)
	a.ledger.review(&a.progress)
	if a.holding && a.unfinished() == 0 {
		a.holding = false
		a.coordinator.step(membership.Finished{Queue: a.partition})
	}
	return a.sendAcks(all)
}

// sendAcks acts on the progress as it was last read.
func (a *attachment) sendAcks(all bool) error {
	a.conn.socket.hold()
	defer a.conn.socket.release()
	wait, err := a.acks.settle(&a.progress, time.Now(), all, a.ack)
	a.progress.Finished = a.progress.Finished[:0]
	if wait > 0 {
		a.ackTimer.Reset(wait)
	} else {
		a.ackTimer.Stop()
	}
	if err != nil {
		return a.whyEnded()
	}
	return nil
}

func (a *attachment) ack(tag int64, multiple bool) error {
	a.acked = true
	return a.ch.Ack(uint64(tag), multiple)
}

// untaken counts the deliveries that the window has not taken. Tags count from 1.
func (a *attachment) untaken() int { return int(int64(a.lastTag) - max(a.progress.Next-1, 0)) }

func (a *attachment) unfinished() int { return len(a.progress.Unfinished) + a.untaken() }

// drain lets running handlers finish. It leaves their acknowledgements to release, because
// each acknowledgement would fetch a message that nobody here will handle.
func (a *attachment) drain() error {
	drained := a.window.Revoke()
	if err := a.acknowledge(true); err != nil {
		return err
	}
	for {
		select {
		case <-drained:
			a.window.Progress(&a.progress)
			return nil
		case d, ok := <-a.deliveries:
			if !ok {
				return a.whyEnded()
			}
			a.lastTag = d.DeliveryTag
		}
	}
}
