package rabbitmq

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// keptOutlets is well below the 2,047 channels that a broker allows by default.
	keptOutlets = 128

	// evictionPace is how long a request waits for an evicted channel to get its
	// confirms and close, before it evicts another.
	evictionPace = 100 * time.Millisecond
)

// outlets are a connection's publishing channels, one for each exchange. The
// broker refuses a message by closing its channel, so topics do not share one.
type outlets struct {
	mu         sync.Mutex
	byExchange map[string]*keptOutlet

	sized    sync.Once
	reserved chan struct{} // has room for channel_max
}

type keptOutlet struct {
	opening *attempt[*outlet]
	closed  chan struct{} // it has no channel, and nothing awaits a confirm
	wanted  time.Time
	users   atomic.Int32 // calls that may yet write to it
	evicted atomic.Bool  // it takes no new user, and closes after the last
}

// outletFor counts the caller among the users, until it calls release. A caller
// holds one at a time, or callers could wait for each other's channels.
func (c *connection) outletFor(r route) *keptOutlet {
	o := &c.outlets
	o.mu.Lock()
	defer o.mu.Unlock()
	kept := o.byExchange[r.exchange]
	if kept == nil || kept.evicted.Load() || kept.opening.finished() && !kept.open() {
		if o.byExchange == nil {
			o.byExchange = map[string]*keptOutlet{}
		}
		o.trim()
		kept = c.replaceOutlet(kept, r)
		o.byExchange[r.exchange] = kept
	}
	kept.wanted = time.Now()
	kept.users.Add(1)
	return kept
}

func (k *keptOutlet) release() {
	if k.users.Add(-1) == 0 && k.evicted.Load() {
		k.opening.value.retire()
	}
}

func (k *keptOutlet) open() bool {
	return k.opening.finished() && k.opening.err == nil && !k.opening.value.ch.IsClosed()
}

func (k *keptOutlet) idle() bool { return k.users.Load() == 0 && k.opening.value.inFlight.Load() == 0 }

func (k *keptOutlet) evict() {
	if k.evicted.Store(true); k.users.Load() == 0 {
		k.opening.value.retire()
	}
}

// trim forgets closed channels, and evicts an idle one if there are too many.
func (o *outlets) trim() {
	if len(o.byExchange) < keptOutlets {
		return
	}
	for exchange, kept := range o.byExchange {
		select {
		case <-kept.closed:
			delete(o.byExchange, exchange)
		default:
		}
	}
	for range len(o.byExchange) - keptOutlets + 1 {
		kept := o.leastNeeded()
		if kept == nil || !kept.idle() {
			return
		}
		kept.evict()
	}
}

// leastNeeded is the idle channel that has gone unused longest, or else the busy one.
func (o *outlets) leastNeeded() (least *keptOutlet) {
	var leastIdle bool
	for _, kept := range o.byExchange {
		if kept.evicted.Load() || !kept.open() {
			continue
		}
		if idle := kept.idle(); least == nil || idle && !leastIdle || idle == leastIdle && kept.wanted.Before(least.wanted) {
			least, leastIdle = kept, idle
		}
	}
	return least
}

// reserveChannel waits until a shared connection is below its channel_max, and
// evicts publishing channels to get there. The caller closes its channel, and
// then calls releaseChannel.
func (c *connection) reserveChannel(ctx context.Context) error {
	o := &c.outlets
	o.sized.Do(func() { o.reserved = make(chan struct{}, c.client.Config.ChannelMax) })
	for {
		select {
		case o.reserved <- struct{}{}:
			return nil
		default:
		}
		o.mu.Lock()
		if kept := o.leastNeeded(); kept != nil {
			kept.evict()
		}
		o.mu.Unlock()
		select {
		case o.reserved <- struct{}{}:
			return nil
		case <-time.After(evictionPace):
		case <-c.gone:
			return c.reason
		case <-ctx.Done():
			return fmt.Errorf("waiting for one of the %d channels that the broker's channel_max allows: %w", cap(o.reserved), ctx.Err())
		}
	}
}

func (c *connection) releaseChannel() { <-c.outlets.reserved }

// replaceOutlet opens an exchange's channel once the one before it, if any, has
// closed. Otherwise new messages could overtake those that await their confirms.
func (c *connection) replaceOutlet(before *keptOutlet, r route) *keptOutlet {
	closed := make(chan struct{})
	return &keptOutlet{closed: closed, opening: start(c.dialer, func() (*outlet, error) {
		if before != nil {
			<-before.closed
		}
		o, err := openOutlet(c, r, closed)
		if err != nil {
			close(closed)
			return nil, fmt.Errorf("exchange %q: %w", r.exchange, classify(c.explain(err)))
		}
		return o, nil
	})}
}

func openOutlet(c *connection, r route, closed chan<- struct{}) (o *outlet, err error) {
	if err := c.reserveChannel(c.dialer.life); err != nil {
		return nil, err
	}
	s := &session{conn: c}
	defer func() {
		if err != nil {
			s.close()
			c.releaseChannel()
		}
	}()
	if r.create {
		err = s.declareExchange(topicExchange(r.exchange))
	} else if r.exchange != amqp.DefaultExchange {
		err = s.findExchange(r.exchange)
	}
	if err != nil {
		return nil, err
	}
	ch, err := s.channel()
	if err == nil {
		err = ch.Confirm(false)
	}
	if err != nil {
		return nil, err
	}
	o = newOutlet(c, ch, r.exchange)
	return o, c.dialer.spawn(func() {
		o.collect()
		c.releaseChannel()
		close(closed)
	})
}
