package consume

import (
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"sync"
	"time"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/membership"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/publish"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/topology"
)

const subjectAnnouncement = "cannot tell the other members about a hand-over"

// coordinator drives a member's [membership.Machine], and decides nothing itself.
// No step waits for I/O, so readers may call it while the broker is slow.
type coordinator struct {
	subscriber *subscriber

	mu       sync.Mutex
	machine  *membership.Machine
	deadline time.Time
	timer    *time.Timer
	pending  []membership.Action // for the slotKeeper, in order

	work          chan struct{}            // there are pending actions
	announcements chan membership.Announce // the machine has one under way at most
}

func newCoordinator(c *subscriber) *coordinator {
	co := &coordinator{
		subscriber: c,
		machine: membership.New(membership.Config{
			ID: rand.Text(), Queues: len(c.readers), Level: c.level,
			StopTimeout: c.sub.DrainTimeout + transports.SettleTimeout,
			Seed:        mathrand.Uint64(), //nolint:gosec // jitter is no secret
		}),
		timer: time.NewTimer(time.Hour),
		work:  make(chan struct{}, 1), announcements: make(chan membership.Announce, 1),
	}
	co.timer.Stop()
	return co
}

// start returns once the member has looked for a slot, so that its first consumers have their priorities.
func (co *coordinator) start(ctx context.Context, running *sync.WaitGroup) {
	slots := newSlotKeeper(co.subscriber)
	co.step(membership.Start{})
	for more := true; more && ctx.Err() == nil; {
		more = slots.doPending(ctx)
	}
	running.Go(func() { slots.run(ctx) })
	running.Go(func() { co.tick(ctx) })
	running.Go(func() { co.announce(ctx) })
}

func (co *coordinator) step(e membership.Event) {
	co.mu.Lock()
	defer co.mu.Unlock()
	for _, action := range co.machine.Step(time.Now(), e) {
		switch a := action.(type) {
		case membership.Release:
			conn.Signal(co.subscriber.readers[a.Queue].nudge)
		case membership.Announce:
			co.announcements <- a
		default:
			co.pending = append(co.pending, a)
			conn.Signal(co.work)
		}
	}
	if at := co.machine.Deadline(); !at.Equal(co.deadline) {
		if co.deadline = at; at.IsZero() {
			co.timer.Stop()
		} else {
			co.timer.Reset(time.Until(at))
		}
	}
}

func (co *coordinator) takePending() (actions []membership.Action) {
	co.mu.Lock()
	defer co.mu.Unlock()
	actions, co.pending = co.pending, nil
	return actions
}

func (co *coordinator) priority(queue int) int {
	co.mu.Lock()
	defer co.mu.Unlock()
	return co.machine.Priority(queue)
}

func (co *coordinator) mustVerify(queue int) bool {
	co.mu.Lock()
	defer co.mu.Unlock()
	return co.machine.MustVerify(queue)
}

func (co *coordinator) mustRelease(queue int) bool {
	co.mu.Lock()
	defer co.mu.Unlock()
	return co.machine.MustRelease(queue)
}

func (co *coordinator) mayBeOutranked(queue int, stopping bool) bool {
	co.mu.Lock()
	defer co.mu.Unlock()
	return co.machine.MayBeOutranked(queue, stopping)
}

func (co *coordinator) tick(ctx context.Context) {
	for {
		select {
		case <-co.timer.C:
			co.step(membership.Tick{})
		case <-ctx.Done():
			return
		}
	}
}

// announce has a goroutine to itself because it goes by the publishing connection, which an alarm may block.
func (co *coordinator) announce(ctx context.Context) {
	for {
		select {
		case a := <-co.announcements:
			err := co.send(ctx, a)
			if ctx.Err() != nil {
				return
			}
			if !a.Reminder {
				co.subscriber.member.Trouble(subjectAnnouncement, err)
			}
			co.step(membership.Announced{Failed: err != nil})
		case <-ctx.Done():
			return
		}
	}
}

func (co *coordinator) send(ctx context.Context, a membership.Announce) error {
	if a.Reminder {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, membership.ReminderPace)
		defer cancel()
	}
	t := co.subscriber.client
	return t.Publisher.Send(ctx, []transports.Message{{Body: a.Body}}, func(*transports.Message) publish.Route {
		return publish.Route{Exchange: topology.NamesOf(co.subscriber.sub).Members(), Create: !t.Declarer.Opts.NoDeclare, Optional: true, Internal: true}
	})
}
