package rabbitmq

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// keptOutlets is well below the 2,047 channels that a broker allows by default.
const keptOutlets = 128

// pool is a connection's publisher channels, one for each exchange. The
// broker refuses a message by closing its channel, so topics do not share one.
type pool struct {
	conn      *connection
	bodyLimit atomic.Int64 // the broker's max_message_size, once it has named it

	mu         sync.Mutex
	byExchange map[string]*keptOutlet
}

// poolOf keeps one pool for the live connection, or a topic would have two channels and no order.
func (p *publisher) poolOf(c *connection) *pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pool != nil && p.pool.conn == c {
		return p.pool
	}
	fresh := &pool{conn: c, byExchange: map[string]*keptOutlet{}}
	if c.alive() { // so it is the latest, and not that of a caller who was slow to get here
		p.pool = fresh
		c.reclaim.Store(new(fresh.evictOne))
	}
	return fresh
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
func (p *pool) outletFor(r route) *keptOutlet {
	p.mu.Lock()
	defer p.mu.Unlock()
	kept := p.byExchange[r.exchange]
	if kept == nil || kept.evicted.Load() || kept.opening.finished() && !kept.open() {
		p.trim()
		kept = p.replaceOutlet(kept, r)
		p.byExchange[r.exchange] = kept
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
func (p *pool) trim() {
	if len(p.byExchange) < keptOutlets {
		return
	}
	for exchange, kept := range p.byExchange {
		select {
		case <-kept.closed:
			delete(p.byExchange, exchange)
		default:
		}
	}
	for range len(p.byExchange) - keptOutlets + 1 {
		kept := p.leastNeeded()
		if kept == nil || !kept.idle() {
			return
		}
		kept.evict()
	}
}

func (p *pool) evictOne() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if kept := p.leastNeeded(); kept != nil {
		kept.evict()
	}
}

// leastNeeded is the idle channel that has gone unused longest, or else the busy one.
func (p *pool) leastNeeded() (least *keptOutlet) {
	var leastIdle bool
	for _, kept := range p.byExchange {
		if kept.evicted.Load() || !kept.open() {
			continue
		}
		if idle := kept.idle(); least == nil || idle && !leastIdle || idle == leastIdle && kept.wanted.Before(least.wanted) {
			least, leastIdle = kept, idle
		}
	}
	return least
}

// replaceOutlet opens an exchange's channel once the one before it, if any, has
// closed. Otherwise new messages could overtake those that await their confirms.
func (p *pool) replaceOutlet(before *keptOutlet, r route) *keptOutlet {
	closed := make(chan struct{})
	return &keptOutlet{closed: closed, opening: start(p.conn.dialer, func() (*outlet, error) {
		if before != nil {
			<-before.closed
		}
		opened, err := openOutlet(p, r, closed)
		if err != nil {
			close(closed)
			return nil, fmt.Errorf("exchange %q: %w", r.exchange, classify(p.conn.explain(err)))
		}
		return opened, nil
	})}
}

func openOutlet(p *pool, r route, closed chan<- struct{}) (o *outlet, err error) {
	c := p.conn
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
		err = declareTopicExchange(s, r.exchange)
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
	o = newOutlet(p, ch, r.exchange)
	return o, c.dialer.spawn(func() {
		o.collect()
		c.releaseChannel()
		close(closed)
	})
}
