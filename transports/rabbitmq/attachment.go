package rabbitmq

import (
	"context"
	"errors"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

var errCancelled = errors.New("the broker cancelled the consumer, as it does when the queue is deleted or a message is held too long")

// attachment is one consumer on one channel. The broker does not say which
// consumer is active, so ownership begins with the first delivery.
type attachment struct {
	*reader
	ch         *amqp.Channel
	closes     <-chan *amqp.Error
	deliveries <-chan amqp.Delivery
	priority   int32

	window   transports.Window
	changed  <-chan struct{}
	waiting  []transports.Delivery // received, and not yet taken by the window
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
	err := a.pump(ctx)
	a.current.Store(notConsuming)
	a.waiting = nil
	if a.window != nil {
		if err == nil {
			err = a.drain()
		}
		a.window.Lose()
	}
	defer a.conn.guard(ctx, leaveTimeout)()
	if err == nil && a.acked {
		err = fence(a.ch, a.queue)
	}
	if err != nil && a.window == nil {
		err = unlessStopped(ctx, err)
	}
	_ = a.ch.Close() // if it fails the channel is gone too, and the fence has passed
	return err
}

// outranked reports that another member is waiting for this queue. The broker
// hands it over only when nothing is unsettled, which a key in back-off prevents.
func (a *attachment) outranked() bool { return a.rival.Load() > a.priority }

// pump moves messages and acknowledgements until it is time to let go.
func (a *attachment) pump(ctx context.Context) error {
	for {
		var err error
		select {
		case d, ok := <-a.deliveries:
			if !ok {
				return a.whyEnded()
			}
			if a.window == nil {
				if a.outranked() {
					return nil
				}
				a.window = a.member.Own(a.partition, a.prefetch)
				a.changed = a.window.Changed()
				signal(a.claimed) // the last owner may have left a seat that only a claim shows to be free
			}
			a.receive(&d)
			a.offer()
		case <-a.changed:
			err = a.acknowledge(false)
			a.offer()
		case <-a.ackTimer.C:
			err = a.acknowledge(true)
		case <-a.nudge:
			if a.wanted.Load() != a.priority || a.window != nil && a.outranked() {
				return nil
			}
		case <-ctx.Done():
			return nil
		}
		if err != nil {
			return a.whyEnded()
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
		a.waiting = append(a.waiting, a.transport.wire.decode(a.sub.Topic, d))
		select {
		case *d, more = <-a.deliveries:
		default:
			more = false
		}
	}
}

func (a *attachment) offer() {
	if len(a.waiting) > 0 {
		a.waiting = slices.Delete(a.waiting, 0, a.window.Offer(a.waiting))
	}
}

// acknowledge sends what is due, or with all, everything that has finished.
func (a *attachment) acknowledge(all bool) error {
	a.window.Progress(&a.progress)
	a.conn.socket.hold()
	defer a.conn.socket.release()
	wait, err := a.acks.settle(&a.progress, time.Now(), all, a.ack)
	if wait > 0 {
		a.ackTimer.Reset(wait)
	} else {
		a.ackTimer.Stop()
	}
	return err
}

func (a *attachment) ack(tag int64, multiple bool) error {
	a.acked = true
	return a.ch.Ack(uint64(tag), multiple)
}

// drain lets running handlers finish. It acknowledges them only at the end, because
// each acknowledgement would fetch a message that nobody here will handle.
func (a *attachment) drain() error {
	drained := a.window.Revoke()
	if a.acknowledge(true) != nil {
		return a.whyEnded()
	}
	for {
		select {
		case <-drained:
			if a.acknowledge(true) != nil {
				return a.whyEnded()
			}
			return nil
		case _, ok := <-a.deliveries:
			if !ok {
				return a.whyEnded()
			}
		}
	}
}
