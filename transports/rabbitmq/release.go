package rabbitmq

import (
	"context"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports/rabbitmq/internal/membership"
)

const (
	successorTag = consumerTag + "-successor"

	// stepDownTimeout bounds the wait for the queue to move, which normally takes one round trip.
	stepDownTimeout = 4 * time.Second

	// refillTimeout is how long a queue that has messages may take to send one that it has room for.
	refillTimeout = time.Second
)

// keepsOutrankedConsumers reports whether the broker may be 4.3 or later. There, if a
// channel ends with messages unsettled while a consumer of higher priority waits, the
// queue keeps the dead consumer, later makes it active, and no client can remove it.
func keepsOutrankedConsumers(server amqp.Table) bool {
	version, _ := server["version"].(string)
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err != nil || major > 4 || major == 4 && minor >= 3
}

// release sends the last acknowledgements, and makes it safe to close the channel.
func (a *attachment) release(ctx context.Context) error {
	exposed := a.level && a.unfinished() > 0
	if exposed && a.sub.Queue == "" && !a.sub.Unordered && a.coordinator.mayBeOutranked(a.partition, ctx.Err() != nil) {
		return a.stepDown()
	}
	if err := a.sendAcks(true); err != nil {
		return err
	}
	if exposed && a.sub.Queue != "" && a.starved() {
		return a.cancelInOrder()
	}
	if !a.acked {
		return nil
	}
	return a.fence()
}

// stepDown moves the unsettled messages, in order, to a consumer that nothing outranks.
// Once that one waits, the queue sends this one nothing more, and passes on only when
// all are back, so no rejected message can be sent again ahead of another.
func (a *attachment) stepDown() error {
	last := a.lastTag
	if a.untaken() == 0 {
		last = uint64(a.progress.Unfinished[len(a.progress.Unfinished)-1])
	}
	moved, err := a.ch.Consume(a.queue, successorTag, false, false, false, false, amqp.Table{priorityArg: int32(membership.TopPriority)})
	if err != nil {
		return err
	}
	a.successor = moved
	if err := a.sendAcks(true); err != nil {
		return err
	}
	timeout := time.After(stepDownTimeout)
	for err = a.ch.Nack(last, true, true); err == nil; {
		select {
		case d, ok := <-a.deliveries: // it was already on its way
			if !ok {
				return a.whyEnded()
			}
			err = a.ch.Nack(d.DeliveryTag, true, true)
		case _, ok := <-moved:
			if !ok {
				return a.whyEnded()
			}
			return nil // so the queue has the acknowledgements too
		case <-timeout:
			return a.fence()
		}
	}
	return a.whyEnded()
}

// starved reports that the queue holds messages back although this consumer has room,
// as it does while another client's consumer of higher priority waits.
func (a *attachment) starved() bool {
	if a.unfinished() >= a.prefetch {
		return false
	}
	if q, err := a.ch.QueueDeclarePassive(a.queue, true, false, false, false, nil); err != nil || q.Messages == 0 {
		return false
	}
	select {
	case <-a.deliveries:
		return false
	case <-time.After(refillTimeout):
		return true
	}
}

// cancelInOrder is stepDown for someone else's queue, which may put rejected messages
// last. A successor holds the queue, with one message, until the close returns them all.
func (a *attachment) cancelInOrder() (err error) {
	if err = a.ch.Qos(1, 0, false); err != nil {
		return err
	}
	if a.successor, err = a.ch.Consume(a.queue, successorTag, false, false, false, false, amqp.Table{priorityArg: int32(membership.TopPriority)}); err != nil {
		return err
	}
	return a.ch.Cancel(consumerTag, false)
}

// fence returns once the queue has the acknowledgements sent on the channel. The broker
// holds a burst of them back, and drops it if the channel closes; but consuming
// and cancelling wait for the queue. Cancelling the real consumer instead would
// start the next one ahead of the messages that this one has yet to give back.
func fence(ch *amqp.Channel, queue string) error {
	const tag = consumerTag + "-fence"
	if err := ch.Qos(1, 0, false); err != nil {
		return err
	}
	if _, err := ch.Consume(queue, tag, false, false, false, false, amqp.Table{priorityArg: int32(membership.FencePriority)}); err != nil {
		return err
	}
	return ch.Cancel(tag, false)
}

func (a *attachment) fence() error {
	defer a.discardDeliveries()()
	return fence(a.ch, a.queue)
}

func (a *attachment) close() {
	defer a.discardDeliveries()()
	_ = a.ch.Close() // if it fails the channel is gone too, and the fence has passed
}

// discardDeliveries keeps the client from piling up what arrives ahead of a reply.
func (a *attachment) discardDeliveries() (stop func()) {
	stopping := make(chan struct{})
	var running sync.WaitGroup
	for _, deliveries := range [...]<-chan amqp.Delivery{a.deliveries, a.successor} {
		running.Go(func() {
			for more := true; more; {
				select {
				case _, more = <-deliveries:
				case <-stopping:
					return
				}
			}
		})
	}
	return func() {
		close(stopping)
		running.Wait()
	}
}
