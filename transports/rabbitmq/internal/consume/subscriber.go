// Package consume runs one member of a subscription: it feeds each queue to a window,
// acknowledges, and hands queues over when package membership says so.
package consume

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/publish"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/topology"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/wire"
)

const prefetchPerListener = 8

// errMoving ends a member that is to start again on a connection of its own.
var errMoving = errors.New("its messages exceed their memory")

// Client is what a transport lends to those who read: members, tails and walks of the dead letters.
type Client struct {
	Dialer    *conn.Dialer
	Declarer  *topology.Declarer
	Publisher *publish.Publisher
	Format    wire.Format
	Sharing   *conn.Sharing // of the members' connections
}

// subscriber is one member: one call of Run.
type subscriber struct {
	client   *Client
	sub      transports.Subscription
	member   transports.Member
	conn     *conn.Connection
	prefetch int
	readers  []*reader
	budget   *bufferBudget
	log      *slog.Logger

	// level says that it consumes with no priority, so that it never outranks
	// another consumer at the broker. Hand-overs then rest on announcements alone.
	// From 4.3 on, if a channel ends with messages unsettled while a consumer of higher priority
	// waits, the queue keeps the dead consumer, later makes it active, and no client can remove it.
	level bool

	starting    atomic.Int32 // readers that have yet to consume for the first time
	delivered   atomic.Bool  // since the watch last looked
	coordinator *coordinator
	follower    *follower
}

// Run is one member of the subscription, until ctx ends or a fault.
func Run(ctx context.Context, t *Client, sub transports.Subscription, member transports.Member) error {
	for {
		if err := runLayout(ctx, t, sub, member); !errors.Is(err, errResized) && !errors.Is(err, errMoving) {
			return err
		}
	}
}

// runLayout is Run for as long as the subscription keeps its queues.
func runLayout(ctx context.Context, t *Client, sub transports.Subscription, member transports.Member) error {
	l, err := t.Declarer.LayoutOf(ctx, sub)
	var loan *conn.Loan
	role := "consume " + sub.Name + "." + sub.Topic
	if err == nil {
		loan, err = t.Sharing.Borrow(ctx, role, len(l.Queues(sub))+slotChannels)
	}
	if err != nil {
		return conn.Wrap(conn.UnlessStopped(ctx, err))
	}
	defer loan.Return()
	c := &subscriber{client: t, sub: sub, member: member, conn: loan.Connection}
	defer t.Declarer.Watch(ctx, sub, l, member, &c.delivered)()

	c.prefetch = cmp.Or(l.Prefetch, t.Declarer.Opts.Prefetch, min(prefetchPerListener*max(sub.Listeners, 1), cmp.Or(sub.Window, topology.MaxPrefetch), topology.MaxPrefetch))
	c.level, c.log = loan.MayBe43(), t.Dialer.Logger.With("topic", sub.Topic, "subscription", sub.Name)
	c.budget = &bufferBudget{limit: bufferBytes, queues: len(l.Queues(sub)), prefetch: c.prefetch, log: c.log}
	for partition, queue := range l.Queues(sub) {
		c.readers = append(c.readers, newReader(c, partition, queue))
	}
	all, err := c.distribute(ctx, role)
	defer all[1:].close()
	if err != nil {
		return conn.Wrap(conn.UnlessStopped(ctx, err))
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if c.budget.pause = all.pause; loan.Shared() {
		c.budget.pause = func() (resume func()) { // the others are not to wait for its disk
			loan.KeepApart()
			stop(errMoving)
			return func() {}
		}
	}
	c.starting.Store(int32(len(c.readers)))
	if err = c.run(running, l); err == nil && ctx.Err() == nil {
		err = context.Cause(running)
	}
	return conn.Wrap(err)
}

// run returns the first fault. The other queues are handed over cleanly first,
// so that one deleted queue repeats nothing from the rest.
func (c *subscriber) run(ctx context.Context, l topology.Layout) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var running sync.WaitGroup
	var first sync.Once
	var fault error
	c.coordinator, c.follower = newCoordinator(c), newFollower(c, l)
	if l.Ordered() {
		defer c.member.Trouble(subjectResize, nil)
		if err := c.follower.start(ctx); err != nil {
			return err
		}
		c.coordinator.start(ctx, &running)
		running.Go(func() {
			if err := c.follower.run(ctx); err != nil {
				first.Do(func() { fault = err; stop() })
			}
		})
	}
	for _, r := range c.readers {
		running.Go(func() {
			if err := c.follower.whileOpen(ctx, r); err != nil {
				first.Do(func() {
					if fault = err; ctx.Err() == nil && r.conn.Alive() {
						c.member.Trouble("leaving, to join again", conn.Wrap(err))
					}
					stop()
				})
			}
		})
	}
	running.Wait()
	return fault
}
