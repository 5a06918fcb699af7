package rabbitmq

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/internal/backoff"
)

// reviewPace varies, so that two members do not keep reaching for a seat together. It is
// shorter than a claim's life, so that a review sees a claim that nobody takes.
var reviewPace = backoff.Policy{Min: 500 * time.Millisecond, Max: time.Second}

// brokenSeatPause spares the broker's log, which records each failed look.
const brokenSeatPause = 15 * time.Second

// seating spreads the queues over the members. A subscription has a seat for
// each queue; a member takes one by being its only consumer, gets its
// priorities from the seat's number, and hears there what the others claim.
// Those left over stand: they share one more seat, only to be counted.
// Order never depends on any of this, so its faults do not stop consuming.
type seating struct {
	*consumer
	names names
	id    string

	looking session
	broken  []time.Time // when each seat was last found missing

	seat   int // the number of seats, if it has none
	ch     *amqp.Channel
	claims <-chan amqp.Delivery
	shared atomic.Bool // its seat has absent consumers too, which may return

	watch stallWatch
}

// occupancy is what a look at a seat shows. A seat that is missing is neither free nor taken.
type occupancy struct {
	free, taken bool
	consumers   int // of a free seat, these are the absent ones
}

func newSeating(c *consumer) *seating {
	return &seating{
		consumer: c, names: namesOf(c.sub), id: rand.Text(), looking: session{conn: c.conn},
		broken: make([]time.Time, len(c.readers)+1), seat: len(c.readers),
		watch: stallWatch{queues: make([]watchedQueue, len(c.readers)), answers: map[string]time.Time{}},
	}
}

func (s *seating) standing() bool { return s.seat == len(s.readers) }

func (s *seating) keep(ctx context.Context) {
	ticker := time.NewTicker(reviewPace.Delay(1))
	defer ticker.Stop()
	watching := time.NewTicker(watchPace)
	defer watching.Stop()
	for {
		select {
		case <-watching.C:
			s.lookForStalls(ctx)
		case d, ok := <-s.claims:
			if !ok {
				// A queue still answers a look while it is being deleted, and the broker
				// drops the whole connection of whoever consumes from it then.
				s.broken[s.seat] = time.Now()
				s.standUp(ctx)
				s.review(ctx)
			} else if s.hear(d.Body) && s.crowded(ctx) {
				s.standUp(ctx)
				s.review(ctx)
			}
		case <-ticker.C:
			if s.seat > 0 || s.shared.Load() {
				s.shared.Store(s.shared.Load() && s.crowded(ctx))
				s.review(ctx)
				ticker.Reset(reviewPace.Delay(1))
			}
		case <-ctx.Done():
			// Draining may take long, and a replacement can have the seat meanwhile.
			s.standUp(ctx)
			return
		}
	}
}

func (s *seating) standUp(ctx context.Context) {
	if s.ch != nil {
		defer s.conn.guard(ctx, leaveTimeout)()
		_ = s.ch.Close() // or else it goes with the connection
	}
	s.seat, s.ch, s.claims = len(s.readers), nil, nil
	s.shared.Store(false)
}

// crowded is false once the member is known to be its seat's only consumer.
func (s *seating) crowded(ctx context.Context) bool {
	defer s.conn.guard(ctx, leaveTimeout)()
	return s.look(s.seat).consumers != 1
}

// review fills the lowest free seat. Of the seated members only the last moves,
// so that one leaving disturbs as few as it can.
func (s *seating) review(ctx context.Context) {
	defer s.conn.guard(ctx, leaveTimeout)()
	before, company := s.seat, false
	for seat := range before {
		seen := s.look(seat)
		company = company || seen.taken
		if seen.free && (!s.last() || s.take(seat, seen)) {
			break
		}
	}
	if s.ch == nil {
		if seen := s.look(s.seat); seen.free || seen.taken {
			s.take(s.seat, seen)
		}
	}
	if s.seat == before && !s.standing() {
		return
	}
	for i, priority := range priorities(s.seat, len(s.readers)) {
		s.readers[i].setPriority(priority)
		if s.standing() && company {
			s.readers[i].rivalled(reservePriority) // it may miss claims, and any seat outranks it
		}
	}
}

func (s *seating) last() bool {
	for seat := s.seat + 1; seat < len(s.readers); seat++ {
		if s.look(seat).taken {
			return false
		}
	}
	return true
}

func (s *seating) look(seat int) occupancy {
	if time.Since(s.broken[seat]) < brokenSeatPause {
		return occupancy{}
	}
	q, err := s.looking.findQueue(s.names.seat(seat))
	if err != nil {
		s.broken[seat] = time.Now()
		return occupancy{}
	}
	// The consumers of a node that is down are counted until it returns. They are
	// sent nothing, so a claim that waits in the seat gives them away.
	taken := q.Consumers > 0 && q.Messages == 0
	return occupancy{free: !taken, taken: taken, consumers: q.Consumers}
}

func (s *seating) take(seat int, seen occupancy) bool {
	ch, err := s.conn.client.Channel()
	if err != nil {
		return false
	}
	claims, err := ch.Consume(s.names.seat(seat), consumerTag, true, false, false, false, nil)
	if err != nil {
		return false // the broker has closed the channel
	}
	// A quorum queue has no exclusive consumers. Of two who sit down together, at
	// least the later one sees both.
	if q, _ := s.looking.findQueue(s.names.seat(seat)); q.Consumers != seen.consumers+1 && seat < len(s.readers) {
		_ = ch.Close() // the seat is given up either way
		return false
	}
	if s.ch != nil {
		_ = s.ch.Close() // the old seat is free either way
	}
	s.seat, s.ch, s.claims = seat, ch, claims
	s.shared.Store(seen.consumers > 0 && !s.standing())
	return true
}
