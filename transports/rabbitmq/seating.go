package rabbitmq

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/transports"
)

// reviewPace varies, so that two members do not keep reaching for a seat together.
var reviewPace = backoff.Policy{Min: 500 * time.Millisecond, Max: time.Second}

const (
	// brokenSeatPause spares the broker's log, which records each failed look.
	brokenSeatPause = 15 * time.Second

	claimVersion = 1
	subjectClaim = "cannot tell the other members about a hand-over"
)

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
}

// claim tells the other members that one has begun to consume.
type claim struct {
	Version    int    `json:"v"`
	Member     string `json:"member"`
	Priorities []int  `json:"priorities"` // by queue
}

func newSeating(c *consumer) *seating {
	return &seating{
		consumer: c, names: namesOf(c.sub), id: rand.Text(), looking: session{conn: c.conn},
		broken: make([]time.Time, len(c.readers)+1), seat: len(c.readers),
	}
}

func (s *seating) standing() bool { return s.seat == len(s.readers) }

func (s *seating) keep(ctx context.Context) {
	ticker := time.NewTicker(reviewPace.Delay(1))
	defer ticker.Stop()
	for {
		select {
		case d, ok := <-s.claims:
			if ok {
				s.hear(d.Body)
				continue
			}
			_ = s.ch.Close() // the seat is gone, or the whole connection is
			// A queue still answers a look while it is being deleted, and the broker
			// drops the whole connection of whoever consumes from it then.
			s.broken[s.seat] = time.Now()
			s.seat, s.ch, s.claims = len(s.readers), nil, nil
			s.review(ctx)
		case <-ticker.C:
			if s.seat > 0 {
				s.review(ctx)
				ticker.Reset(reviewPace.Delay(1))
			}
		case <-ctx.Done():
			// Draining may take long, and a replacement can have the seat meanwhile.
			if s.ch != nil {
				defer s.conn.guard(ctx, leaveTimeout)()
				_ = s.ch.Close() // or else it goes with the connection
			}
			return
		}
	}
}

func (s *seating) hear(body []byte) {
	var c claim
	if json.Unmarshal(body, &c) != nil || c.Version != claimVersion || c.Member == s.id || len(c.Priorities) != len(s.readers) {
		return
	}
	for i, r := range s.readers {
		r.rivalled(c.Priorities[i])
	}
}

// review fills the lowest free seat. Of the seated members only the last moves,
// so that one leaving disturbs as few as it can.
func (s *seating) review(ctx context.Context) {
	defer s.conn.guard(ctx, leaveTimeout)()
	before, company := s.seat, false
	for seat := range before {
		free, taken := s.look(seat)
		company = company || taken
		if free && (!s.last() || s.take(seat)) {
			break
		}
	}
	if s.ch == nil {
		if free, taken := s.look(s.seat); free || taken {
			s.take(s.seat)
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
		if _, taken := s.look(seat); taken {
			return false
		}
	}
	return true
}

func (s *seating) look(seat int) (free, taken bool) {
	if time.Since(s.broken[seat]) < brokenSeatPause {
		return false, false
	}
	q, err := s.looking.findQueue(s.names.seat(seat))
	if err != nil {
		s.broken[seat] = time.Now()
		return false, false
	}
	return q.Consumers == 0, q.Consumers > 0
}

func (s *seating) take(seat int) bool {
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
	if q, _ := s.looking.findQueue(s.names.seat(seat)); q.Consumers != 1 && seat < len(s.readers) {
		_ = ch.Close() // the seat is given up either way
		return false
	}
	if s.ch != nil {
		_ = s.ch.Close() // the old seat is free either way
	}
	s.seat, s.ch, s.claims = seat, ch, claims
	return true
}

// announce sends a claim after every consume, not only on joining: a lower
// member may have become active in any gap, and the broker does not tell it to
// let go. It goes by the publishing connection, which an alarm may block.
func (s *seating) announce(ctx context.Context) {
	for {
		select {
		case <-s.claimed:
		case <-ctx.Done():
			return
		}
		for failures := 1; ; failures++ {
			err := s.sendClaim(ctx)
			if ctx.Err() != nil {
				return
			}
			if s.member.Trouble(subjectClaim, err); err == nil {
				break
			}
			backoff.Reconnect.Wait(ctx, failures)
		}
	}
}

func (s *seating) sendClaim(ctx context.Context) error {
	c := claim{Version: claimVersion, Member: s.id}
	for _, r := range s.readers {
		c.Priorities = append(c.Priorities, int(r.current.Load()))
	}
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return s.transport.send(ctx, []transports.Message{{Body: body}}, func(*transports.Message) route {
		return route{exchange: s.names.members(), create: !s.transport.opts.NoDeclare, optional: true, internal: true}
	})
}
