package rabbitmq

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/transports"
)

const (
	claimVersion = 1
	subjectClaim = "cannot tell the other members about a hand-over"

	// A claim is repeated for longer than brokenSeatPause, because a review that
	// falls into an election can miss it.
	reminders    = 5
	reminderPace = 4 * time.Second
)

// claim tells the other members that one has begun to consume.
type claim struct {
	Version    int    `json:"v"`
	Member     string `json:"member"`
	Priorities []int  `json:"priorities"` // by queue, as the broker knows them

	// The rest comes from members that consume with no priority.
	Ranks []int `json:"ranks,omitempty"` // by queue: the priorities that its seat gives it
	Busy  []int `json:"busy,omitempty"`  // the queues that it has lately had messages of
	Ask   bool  `json:"ask,omitempty"`   // every member is to answer with a claim
}

// hear passes a claim on to the readers, and reports whether it comes from this member's own seat.
func (s *seating) hear(body []byte) (sameSeat bool) {
	var c claim
	if json.Unmarshal(body, &c) != nil || c.Version != claimVersion || c.Member == s.id || len(c.Priorities) != len(s.readers) {
		return false
	}
	ranks := c.Priorities
	if len(c.Ranks) == len(ranks) {
		ranks = c.Ranks
	}
	for i, r := range s.readers {
		switch {
		case !s.level:
			r.rivalled(c.Priorities[i])
		case c.Priorities[i] > standingPriority:
			r.unverified.Store(true)
			r.rivalled(topPriority) // the broker prefers it, whatever the seats say
		default:
			r.rivalled(ranks[i])
			// The broker gives a queue to whoever has waited longest, who may not know of this member.
			if slices.Contains(c.Busy, i) && ranks[i] < int(r.current.Load()) {
				signal(s.claimed)
			}
		}
	}
	if s.level {
		s.watch.hear(&c)
		if c.Ask {
			signal(s.claimed)
		}
	}
	return !s.standing() && slices.Equal(ranks, priorities(s.seat, len(s.readers)))
}

// announce sends a claim after every consume, not only on joining: a lower
// member may have become active in any gap, and the broker does not tell it to
// let go. It goes by the publishing connection, which an alarm may block.
// A member that shares its seat keeps claiming, so that one who returns to it moves.
func (s *seating) announce(ctx context.Context) {
	ticker := time.NewTicker(reminderPace)
	defer ticker.Stop()
	for due := 0; ; {
		select {
		case <-s.claimed:
			s.claimUntilSent(ctx)
			due = reminders
		case <-ticker.C:
			if due > 0 || s.shared.Load() {
				s.remind(ctx)
				due = max(due-1, 0)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (s *seating) claimUntilSent(ctx context.Context) {
	for failures := 1; ; failures++ {
		err := s.sendClaim(ctx)
		if ctx.Err() != nil {
			return
		}
		if s.member.Trouble(subjectClaim, err); err == nil {
			return
		}
		backoff.Reconnect.Wait(ctx, failures)
	}
}

func (s *seating) remind(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, reminderPace)
	defer cancel()
	_ = s.sendClaim(ctx) // no hand-over waits for it
}

func (s *seating) sendClaim(ctx context.Context) error {
	c := claim{Version: claimVersion, Member: s.id}
	for _, r := range s.readers {
		c.Priorities = append(c.Priorities, int(r.current.Load()))
	}
	if s.level {
		c.Ranks, c.Priorities, c.Ask = c.Priorities, make([]int, len(s.readers)), s.watch.ask.Swap(false)
		for i, r := range s.readers {
			if r.busy() {
				c.Busy = append(c.Busy, i)
			}
		}
	}
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return s.transport.send(ctx, []transports.Message{{Body: body}}, func(*transports.Message) route {
		return route{exchange: s.names.members(), create: !s.transport.opts.NoDeclare, optional: true, internal: true}
	})
}
