package kafka

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

// recountPause is how long a count of the windows stands, for each message in them.
// A count visits them all, so a large window must not have one whenever a message finishes.
const recountPause = 250 * time.Nanosecond

// claim is one ownership of one partition. It moves deliveries from its feed to
// its window, and knows what may be committed.
type claim struct {
	at       topicPartition
	number   int // as the bus knows the partition
	topicID  sarama.Uuid
	member   transports.Member
	feed     *feed
	wake     chan struct{} // the feed has a chunk, or there may be room for one
	capacity int           // to which the window may grow
	metadata *metadataLimit

	revoke  func()
	revoked chan struct{}

	// These are the committer's alone.
	recorded   commit // the last that the broker accepted
	recordedAt time.Time

	mu       sync.Mutex
	window   transports.Window
	outdated []outdatedWindow
	ahead    checkpoint // the state of what has not been offered, which an earlier owner may have begun
	epoch    int32      // under which the log held everything below ahead.high
	progress transports.Progress
	drained  bool

	// No more than held messages are unfinished in the windows, and none below lowest.
	held   int
	lowest int64

	recountAt time.Time // when offer may next bring those two up to date
	limited   bool      // the last offer was cut short for the checkpoint's sake
}

// outdatedWindow holds messages from before the log was cut short. They are still
// handled, since it may have the only copy, but from cut on their offsets are others'.
type outdatedWindow struct {
	transports.Window
	cut int64
}

func newClaim(at topicPartition, topicID sarama.Uuid, sub transports.Subscription, member transports.Member, metadata *metadataLimit, start checkpoint, epoch int32) *claim {
	c := &claim{
		at: at, topicID: topicID, number: int(at.partition), member: member, capacity: cmp.Or(sub.MaxWindow, sub.Window), metadata: metadata,
		ahead: start, epoch: epoch, revoked: make(chan struct{}), wake: make(chan struct{}, 1),
	}
	if at.topic != sub.Topic {
		c.number = sideChannel(at.partition)
	}
	c.revoke = sync.OnceFunc(func() { close(c.revoked) })
	c.feed = newFeed(sub.Topic, topicID, at, start.floor(), position{start.high, epoch}, c.wake)
	c.window = member.Own(c.number, c.capacity)
	return c
}

// run feeds the window until the claim is revoked and drained, or ctx ends and it is lost.
func (c *claim) run(ctx context.Context, from *fetcher) {
	c.pump(ctx, from)
	from.remove(c.feed)
	c.mu.Lock()
	windows := []transports.Window{c.window}
	for _, w := range c.outdated {
		windows = append(windows, w)
	}
	c.mu.Unlock()
	if ctx.Err() == nil && drain(ctx, windows) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.drained = true
		return
	}
	for _, w := range windows {
		w.Lose()
	}
}

func drain(ctx context.Context, windows []transports.Window) bool {
	var drains []<-chan struct{}
	for _, w := range windows {
		drains = append(drains, w.Revoke())
	}
	return awaitAll(ctx, drains)
}

// awaitAll reports whether every channel closed before ctx ended.
func awaitAll(ctx context.Context, drains []<-chan struct{}) bool {
	for _, drained := range drains {
		select {
		case <-drained:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (c *claim) pump(ctx context.Context, from *fetcher) {
	var current chunk
	for ctx.Err() == nil && !c.isRevoked() {
		var changed <-chan struct{}
		if len(current.deliveries) > 0 {
			changed = c.window.Changed()
		} else {
			current.recycle()
			var more bool
			if current, more = from.next(c.feed); more {
				c.admit(&current)
				c.offer(&current)
				continue
			}
		}
		select {
		case <-changed:
		case <-c.wake:
		case <-c.revoked:
			return
		case <-ctx.Done():
			return
		}
		if len(current.deliveries) > 0 {
			c.offer(&current)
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
	c.epoch = ch.epoch
	switch {
	case ch.gap != nil && ch.gap.isCut():
		c.member.Gap(c.number, ch.gap.from, ch.gap.to)
		c.cutAt(ch.gap.to)
	case ch.gap != nil && c.ahead.waiting(ch.gap.to) > 0:
		c.member.Gap(c.number, c.ahead.floor(), ch.gap.to)
	case len(ch.deliveries) > 0 && ch.deliveries[0].Position < c.ahead.high:
		ch.deliveries = slices.DeleteFunc(ch.deliveries, func(d transports.Delivery) bool { return c.ahead.finished(d.Position) })
	}
}

// cutAt makes the offsets from cut on stand for new records.
func (c *claim) cutAt(cut int64) {
	c.ahead = c.ahead.below(cut)
	if c.window.Progress(&c.progress); c.progress.Next > cut { // positions in a window only rise
		c.outdated = append(c.outdated, outdatedWindow{c.window, cut})
		c.window = c.member.Own(c.number, c.capacity)
	}
	for i := range c.outdated {
		c.outdated[i].cut = min(c.outdated[i].cut, cut)
	}
	c.unfinished()
}

func (c *claim) offer(ch *chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(ch.deliveries) > 0 {
		room := c.room(ch.deliveries)
		counted := room < len(ch.deliveries) && time.Until(c.recountAt) <= 0
		if counted {
			c.unfinished()
			c.recountAt = time.Now().Add(time.Duration(c.held) * recountPause)
			room = c.room(ch.deliveries)
		}
		if c.held == 0 {
			c.lowest = ch.deliveries[0].Position
		}
		taken := c.window.Offer(ch.deliveries[:room])
		c.held += taken
		c.limited = taken == room && room < len(ch.deliveries)
		if c.limited && counted && c.held < c.capacity {
			c.metadata.heldBack.Store(&holdUp{c.at, c.held})
		}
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

// room returns how many of the deliveries the checkpoint can take on, whichever
// of its messages finish later.
func (c *claim) room(deliveries []transports.Delivery) int {
	// What an earlier owner left unfinished is in the checkpoint already.
	inherited := sort.Search(len(deliveries), func(i int) bool { return deliveries[i].Position >= c.ahead.high })
	lowest, limit := deliveries[0].Position, c.metadata.bytes()
	if c.held > 0 {
		lowest = c.lowest
	}
	return inherited + sort.Search(len(deliveries)-inherited, func(i int) bool {
		count := c.held + inherited + i + 1
		return count > minWindow && !recordable(count, deliveries[inherited+i].Position-lowest, limit)
	})
}

// unfinished lists the offsets that the windows hold, and closes the outdated ones that are empty.
func (c *claim) unfinished() (all []int64) {
	c.outdated = slices.DeleteFunc(c.outdated, func(w outdatedWindow) bool {
		if w.Progress(&c.progress); len(c.progress.Unfinished) == 0 {
			w.Lose()
			return true
		}
		valid, _ := slices.BinarySearch(c.progress.Unfinished, w.cut)
		all = append(all, c.progress.Unfinished[:valid]...)
		return false
	})
	if c.window.Progress(&c.progress); all == nil {
		all = c.progress.Unfinished
	} else {
		all = append(all, c.progress.Unfinished...)
	}
	if c.held = len(all); c.held > 0 {
		c.lowest = all[0]
	}
	return all
}

// checkpoint returns what may be committed now, its epoch, and whether that is final.
func (c *claim) checkpoint() (_ checkpoint, epoch int32, final bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.outdated) > 0 || c.limited {
		signal(c.wake) // pump does not hear of the room that those windows, or this count, make
	}
	return checkpoint{c.ahead.high, slices.Concat(c.unfinished(), c.ahead.unfinished)}, c.epoch, c.drained
}
