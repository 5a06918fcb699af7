package publish

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/topology"
)

// poolSize is well below the 2,047 channels that a broker allows by default.
const poolSize = 128

// pool is a connection's publisher channels, one for each exchange. The
// broker refuses a message by closing its channel, so topics do not share one.
type pool struct {
	conn      *conn.Connection
	bodyLimit atomic.Int64 // the broker's max_message_size, once it has named it

	mu         sync.Mutex
	byExchange map[string]*pooled
}

// poolOf keeps one pool for the live connection, or a topic would have two channels and no order.
func (p *Publisher) poolOf(c *conn.Connection) *pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pool != nil && p.pool.conn == c {
		return p.pool
	}
	fresh := &pool{conn: c, byExchange: map[string]*pooled{}}
	if c.Alive() { // so it is the latest, and not that of a caller who was slow to get here
		p.pool = fresh
		c.Reclaim.Store(new(fresh.evictOne))
	}
	return fresh
}

type pooled struct {
	opening *conn.Attempt[*channel]
	closed  chan struct{} // it has no channel, and nothing awaits a confirm
	wanted  time.Time
	users   atomic.Int32 // calls that may yet write to it
	evicted atomic.Bool  // it takes no new user, and closes after the last
}

// acquire counts the caller among the users, until it calls release. A caller
// holds one at a time, or callers could wait for each other's channels.
func (p *pool) acquire(r Route) *pooled {
	p.mu.Lock()
	defer p.mu.Unlock()
	kept := p.byExchange[r.Exchange]
	if kept == nil || kept.evicted.Load() || kept.opening.Finished() && !kept.open() {
		p.trim()
		kept = p.replace(kept, r)
		p.byExchange[r.Exchange] = kept
	}
	kept.wanted = time.Now()
	kept.users.Add(1)
	return kept
}

func (k *pooled) release() {
	if k.users.Add(-1) == 0 && k.evicted.Load() {
		k.opening.Value.retire()
	}
}

func (k *pooled) open() bool {
	return k.opening.Finished() && k.opening.Err == nil && !k.opening.Value.ch.IsClosed()
}

func (k *pooled) idle() bool { return k.users.Load() == 0 && k.opening.Value.inFlight.Load() == 0 }

func (k *pooled) evict() {
	if k.evicted.Store(true); k.users.Load() == 0 {
		k.opening.Value.retire()
	}
}

// trim forgets closed channels, and evicts an idle one if there are too many.
func (p *pool) trim() {
	if len(p.byExchange) < poolSize {
		return
	}
	for exchange, kept := range p.byExchange {
		select {
		case <-kept.closed:
			delete(p.byExchange, exchange)
		default:
		}
	}
	for range len(p.byExchange) - poolSize + 1 {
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
func (p *pool) leastNeeded() (least *pooled) {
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

// replace opens an exchange's channel once the one before it, if any, has
// closed. Otherwise new messages could overtake those that await their confirms.
func (p *pool) replace(before *pooled, r Route) *pooled {
	closed := make(chan struct{})
	return &pooled{closed: closed, opening: conn.Start(p.conn.Dialer, func() (*channel, error) {
		if before != nil {
			<-before.closed
		}
		opened, err := openChannel(p, r, closed)
		if err != nil {
			close(closed)
			return nil, fmt.Errorf("exchange %q: %w", r.Exchange, conn.Classify(p.conn.Explain(err)))
		}
		return opened, nil
	})}
}

func openChannel(p *pool, r Route, closed chan<- struct{}) (o *channel, err error) {
	c := p.conn
	if err := c.ReserveChannel(c.Dialer.Life); err != nil {
		return nil, err
	}
	s := &conn.Session{Conn: c}
	defer s.Bound()()
	defer func() {
		if err != nil {
			s.Close()
			c.ReleaseChannel()
		}
	}()
	if r.Create {
		err = topology.DeclareTopicExchange(s, r.Exchange)
	} else if r.Exchange != amqp.DefaultExchange {
		err = s.FindExchange(r.Exchange)
	}
	if err != nil {
		return nil, err
	}
	ch, err := s.Channel()
	if err == nil {
		err = ch.Confirm(false)
	}
	if err != nil {
		return nil, err
	}
	o = newChannel(p, ch, r.Exchange)
	return o, c.Dialer.Spawn(func() {
		o.collect()
		c.ReleaseChannel()
		close(closed)
	})
}
