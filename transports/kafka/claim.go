package kafka

import (
	"context"
	"slices"
	"sync"

	"github.com/lanebus/lanebus/transports"
)

// claim is one ownership of one partition. It moves deliveries from its feed to
// its window, and knows what may be committed.
type claim struct {
	at     topicPartition
	number int // as the bus knows the partition
	tag    string
	member transports.Member
	feed   *feed

	revoke  func()
	revoked chan struct{}

	recorded commit // the last that the broker accepted; the committer's alone

	mu       sync.Mutex
	window   transports.Window
	ahead    checkpoint // the state of what has not been offered, which an earlier owner may have begun
	progress transports.Progress
	drained  bool
}

func newClaim(at topicPartition, sub transports.Subscription, member transports.Member, start checkpoint) *claim {
	c := &claim{at: at, number: int(at.partition), member: member, ahead: start, revoked: make(chan struct{})}
	if at.topic != sub.Topic {
		c.number = sideChannel(at.partition)
	}
	c.revoke = sync.OnceFunc(func() { close(c.revoked) })
	c.feed = &feed{cursor: cursor{at: at, offset: start.floor()}, topic: sub.Topic, ready: make(chan struct{}, 1)}
	c.window = member.Own(c.number, maxUnfinished)
	return c
}

// sideChannel is the number by which the bus knows a partition of the redrive topic.
func sideChannel(partition int32) int { return -1 - int(partition) }

// run feeds the window until the claim is revoked and drained, or ctx ends and it is lost.
func (c *claim) run(ctx context.Context, from *fetcher) {
	c.pump(ctx, from)
	from.remove(c.feed)
	if ctx.Err() == nil {
		select {
		case <-c.window.Revoke():
			c.mu.Lock()
			defer c.mu.Unlock()
			c.drained = true
			return
		case <-ctx.Done():
		}
	}
	c.window.Lose()
}

func (c *claim) pump(ctx context.Context, from *fetcher) {
	var current chunk
	for ctx.Err() == nil && !c.isRevoked() {
		wake := c.window.Changed()
		if len(current.deliveries) == 0 {
			var more bool
			if current, more = from.next(c.feed, current); more {
				c.admit(&current)
				c.offer(&current)
				continue
			}
			wake = c.feed.ready
		}
		select {
		case <-wake:
			if len(current.deliveries) > 0 {
				c.offer(&current)
			}
		case <-c.revoked:
		case <-ctx.Done():
		}
	}
}

func (c *claim) isRevoked() bool {
	select {
	case <-c.revoked:
		return true
	default:
		return false
	}
}

// admit reports a new chunk's gap, and drops what an earlier owner has finished.
func (c *claim) admit(ch *chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case ch.gap && ch.next <= ch.gapFrom:
		c.member.Gap(c.number, ch.gapFrom, ch.next)
		c.window.Lose() // positions in a window only rise
		c.window, c.ahead = c.member.Own(c.number, maxUnfinished), checkpoint{high: ch.next}
	case ch.gap && c.ahead.waiting(ch.next) > 0:
		c.member.Gap(c.number, c.ahead.floor(), ch.next)
	case len(ch.deliveries) > 0 && ch.deliveries[0].Position < c.ahead.high:
		ch.deliveries = slices.DeleteFunc(ch.deliveries, func(d transports.Delivery) bool { return c.ahead.finished(d.Position) })
	}
}

func (c *claim) offer(ch *chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(ch.deliveries) > 0 {
		taken := c.window.Offer(ch.deliveries)
		clear(ch.deliveries[:taken])
		ch.deliveries = ch.deliveries[taken:]
	}
	// Offsets that held nothing to deliver, such as transaction markers, are passed too.
	if len(ch.deliveries) > 0 {
		c.ahead = c.ahead.from(ch.deliveries[0].Position)
	} else {
		c.ahead = c.ahead.from(ch.next)
	}
}

// checkpoint returns what may be committed now, and whether that is final.
func (c *claim) checkpoint() (checkpoint, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.window.Progress(&c.progress)
	return checkpoint{c.ahead.high, slices.Concat(c.progress.Unfinished, c.ahead.unfinished)}, c.drained
}
