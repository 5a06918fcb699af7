package topology

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

// sweepChecks is how many rounds it takes to see every part once, unless scans are dear.
const sweepChecks = 5

var checkPace = backoff.Policy{Min: 2 * time.Second, Max: 3 * time.Second}

// patrol checks all of a transport's watched subscriptions in one round: first exchanges and
// queues, which the broker finds by name, and then as many bindings as [scanPacer] allows.
type patrol struct {
	mu       sync.Mutex
	watchers []*watcher
	running  bool

	dear atomic.Bool // the pacer's word on scans, for others

	// Only the rounds use these.
	pacer scanPacer
	swept int // a place among the bindings of all the watchers
}

// check is one subscription's part in a round.
type check struct {
	*watcher
	queues, exchanges []string
	asks              []ask // due in this round
	others            []ask // for the sweep
	suspect           bool
}

func (d *Declarer) addWatcher(w *watcher) (remove func()) {
	p := &d.patrol
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watchers = append(p.watchers, w); !p.running {
		p.running = d.control.Dialer.Spawn(d.walk) == nil
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.watchers = slices.DeleteFunc(p.watchers, func(other *watcher) bool { return other == w })
	}
}

// due ends the patrol if nothing is watched.
func (p *patrol) due() (checks []*check) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.watchers {
		checks = append(checks, &check{watcher: w})
	}
	p.running = checks != nil
	return checks
}

// walk leaves a lost connection for the members to report.
func (d *Declarer) walk() {
	p := &d.patrol
	for turn := 0; checkPace.Wait(d.control.Dialer.Life, 1); turn++ {
		checks := p.due()
		if checks == nil {
			return
		}
		thorough := turn%sweepChecks == 0
		for _, c := range checks {
			c.plan(thorough, p.pacer.rest())
		}
		_ = d.control.Look(func(s *conn.Session) error {
			findByName(s, checks)
			if !p.scan(s, d.inspector, checks) && thorough && s.Conn.Alive() {
				for _, c := range checks {
					c.suspect = true // declaring restores even the bindings that cannot be seen
				}
			}
			return nil
		})
		for _, c := range checks {
			select {
			case c.rounds <- round{c.suspect, thorough}:
			default: // it is still at a repair, and the next round looks again
			}
		}
	}
}

// plan leaves a subscription out while it is being declared.
func (c *check) plan(thorough bool, rest time.Duration) {
	v := c.inventory
	if !v.mu.TryLock() {
		return
	}
	defer v.mu.Unlock()
	if v.beat == nil {
		v.beat = v.newBeat(c.sub, !c.declarer.Opts.NoDeclare)
	}
	b := v.beat
	if c.suspect = b.damaged || thorough && v.blind; c.suspect {
		return
	}
	if !c.refused {
		names := b.always
		if thorough {
			names = b.all
		}
		c.queues, c.exchanges = names.queues, names.exchanges
	}
	if !v.armed || c.refused {
		rest = 0
	}
	if c.ranDry() {
		v.feedAt, v.loneAt = time.Time{}, time.Time{} // whatever a scan costs
	}
	c.others = b.others
	if now := time.Now(); !now.Before(v.feedAt.Add(rest)) {
		c.asks, v.feedAt = append(c.asks, b.feed), now
	}
	if now := time.Now(); thorough && !now.Before(v.loneAt.Add(sweepChecks*rest)) {
		c.asks, v.loneAt = append(c.asks, b.lone...), now
	}
}

// findByName asks for all at once, and only after a miss for each subscription's.
func findByName(s *conn.Session, checks []*check) {
	var queues, exchanges []string
	for _, c := range checks {
		queues, exchanges = append(queues, c.queues...), append(exchanges, c.exchanges...)
	}
	if conn.Reply(s.FindAll(queues, exchanges)).Code == 0 {
		return
	}
	for _, c := range checks {
		err := s.FindAll(c.queues, c.exchanges)
		c.suspect = c.suspect || conn.IsDeleted(err)
		c.refused = c.refused || conn.Reply(err).Code == amqp.AccessRefused
	}
}

// scan asks for the bindings that are due and the sweep's next, and reports whether it could.
func (p *patrol) scan(s *conn.Session, i *inspector, checks []*check) bool {
	others := 0
	for _, c := range checks {
		others += len(c.others)
	}
	for range p.pacer.sweep(others) {
		p.swept = (p.swept + 1) % others
		k, at := 0, p.swept
		for ; at >= len(checks[k].others); k++ {
			at -= len(checks[k].others)
		}
		checks[k].asks = append(checks[k].asks, checks[k].others[at])
	}
	var bindings []binding
	for _, c := range checks {
		for _, a := range c.asks {
			bindings = append(bindings, a.binding)
		}
	}
	if len(bindings) == 0 {
		return true
	}
	var bound []bool
	var trips int
	began := time.Now()
	for chunk := range slices.Chunk(bindings, p.pacer.burst()) {
		found, err := i.bound(s.Conn, chunk...) // it logs its failure
		if err != nil {
			return false
		}
		bound, trips = append(bound, found...), trips+1
	}
	scanned := time.Now()
	for _, c := range checks {
		for _, a := range c.asks {
			c.suspect, bound = c.suspect || bound[0] != a.was, bound[1:]
		}
	}
	if s.RoundTrip() == nil {
		p.pacer.note(len(bindings), scanned.Sub(began), time.Duration(trips)*time.Since(scanned))
		p.dear.Store(p.pacer.dear())
	}
	return true
}
