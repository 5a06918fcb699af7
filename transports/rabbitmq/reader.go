package rabbitmq

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	consumerTag = "lanebus"
	priorityArg = "x-priority"

	notConsuming = fencePriority

	stillHeld = math.MaxInt64
)

// reader keeps a member attached to one queue. Each attachment has a channel to
// itself, because only closing a channel gives messages back in order.
type reader struct {
	*consumer
	conn      *connection // the member's own, unless that has too few channels
	partition int
	queue     string
	joined    bool

	wanted  atomic.Int32 // the priority that the member's seat gives it
	current atomic.Int32 // the priority that it consumes with
	rival   atomic.Int32 // the highest that others have claimed since it began to
	nudge   chan struct{}

	heldUntil  atomic.Int64 // when it last had an unfinished message, in Unix nanoseconds, or stillHeld
	unverified atomic.Bool  // some other consumer may be the active one
	verify     atomic.Bool  // it is to find that out, by stepping aside for a moment
}

func newReader(c *consumer, partition int, queue string) *reader {
	r := &reader{consumer: c, conn: c.conn, partition: partition, queue: queue, nudge: make(chan struct{}, 1)}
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

// busy reports that the queue has lately been this member's.
func (r *reader) busy() bool { return r.heldUntil.Load() > time.Now().Add(-watchPace).UnixNano() }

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
	r.unverified.Store(!r.verify.Swap(false) || !r.awaitUnused(ctx))
	ch, err := r.openChannel()
	if err != nil {
		return nil, err
	}
	a := &attachment{reader: r, ch: ch, closes: ch.NotifyClose(make(chan *amqp.Error, 1)), priority: r.wanted.Load()}
	if err := ch.Qos(r.prefetch, 0, false); err != nil {
		return nil, err
	}
	var args amqp.Table
	if a.priority != standingPriority && !r.level {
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
