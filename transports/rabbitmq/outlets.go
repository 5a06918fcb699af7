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

// outlets are a connection's publishing channels, one for each exchange. The
// broker refuses a message by closing its channel, so topics do not share one.
type outlets struct {
	mu         sync.Mutex
	byExchange map[string]*keptOutlet
}

type keptOutlet struct {
	opening *attempt[*outlet]
	wanted  time.Time
	users   atomic.Int32 // calls that may yet write to it
}

// outletFor counts the caller among the users, until it takes itself off.
func (c *connection) outletFor(r route) *keptOutlet {
	o := &c.outlets
	o.mu.Lock()
	defer o.mu.Unlock()
	kept := o.byExchange[r.exchange]
	if kept == nil || kept.opening.finished() && (kept.opening.err != nil || kept.opening.value.ch.IsClosed()) {
		if o.byExchange == nil {
			o.byExchange = map[string]*keptOutlet{}
		}
		o.trim()
		kept = &keptOutlet{opening: start(c.dialer, func() (*outlet, error) {
			opened, err := openOutlet(c, r)
			if err != nil {
				return nil, fmt.Errorf("exchange %q: %w", r.exchange, classify(c.explain(err)))
			}
			return opened, nil
		})}
		o.byExchange[r.exchange] = kept
	}
	kept.wanted = time.Now()
	kept.users.Add(1)
	return kept
}

// trim retires the outlets that have gone unused longest, if they are idle.
func (o *outlets) trim() {
	for len(o.byExchange) >= keptOutlets {
		var oldest *keptOutlet
		var exchange string
		for name, kept := range o.byExchange {
			if kept.users.Load() == 0 && kept.opening.finished() && (oldest == nil || kept.wanted.Before(oldest.wanted)) {
				oldest, exchange = kept, name
			}
		}
		if oldest == nil || oldest.opening.err == nil && !oldest.opening.value.retire() {
			return
		}
		delete(o.byExchange, exchange)
	}
}

func openOutlet(c *connection, r route) (*outlet, error) {
	s := &session{conn: c}
	ch, err := s.channel()
	switch {
	case err != nil:
	case r.create:
		err = s.declareExchange(topicExchange(r.exchange))
	case r.exchange != amqp.DefaultExchange:
		err = s.findExchange(r.exchange)
	}
	if err == nil {
		err = ch.Confirm(false)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	o := newOutlet(c, ch, r.exchange)
	return o, c.dialer.spawn(o.collect)
}
