package rabbitmq

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/transports"
)

const (
	watchPace = 3 * time.Second

	// answerLife is below every timeout of a stall, so that an answer which counts is newer than the suspicion.
	answerLife = 3 * watchPace

	// vouchLife is how long a queue is left alone after another member has said that it is at work on it.
	vouchLife = 20 * time.Second

	unusedTries = 20
	unusedPace  = 100 * time.Millisecond
)

// stallWatch finds queues that a dead consumer holds (see keepsOutrankedConsumers). The
// broker does not say who is active, so the members are asked: a queue is stalled if it
// waits for someone, every seated member answers, and none has had a message of it.
type stallWatch struct {
	queues  []watchedQueue
	answers map[string]time.Time // by member
	ask     atomic.Bool          // the next claim asks for answers
}

type watchedQueue struct {
	vouched   time.Time
	suspected time.Time // zero if it is not
	reported  bool
}

func (w *stallWatch) hear(c *claim) {
	now := time.Now()
	if slices.ContainsFunc(c.Ranks, func(rank int) bool { return rank > standingPriority }) {
		w.answers[c.Member] = now
	}
	for _, i := range c.Busy {
		if i >= 0 && i < len(w.queues) {
			w.queues[i].vouched = now
		}
	}
}

func (s *seating) lookForStalls(ctx context.Context) {
	if !s.level {
		return
	}
	defer s.conn.guard(ctx, leaveTimeout)()
	now := time.Now()
	maps.DeleteFunc(s.watch.answers, func(_ string, at time.Time) bool { return now.Sub(at) > answerLife })
	census := sync.OnceValue(s.census)
	for i, r := range s.readers {
		q, subject := &s.watch.queues[i], "cannot get the messages of partition "+strconv.Itoa(i)
		if s.standing() || r.busy() || now.Sub(q.vouched) < vouchLife || !s.waitsForSomeone(r, census) {
			if q.reported {
				s.member.Trouble(subject, nil)
			}
			q.suspected, q.reported = time.Time{}, false
			continue
		}
		members := census()
		if !members.alone() {
			s.watch.ask.Store(true)
			signal(s.claimed)
		}
		if q.suspected.IsZero() || !members.known || len(s.watch.answers)+1 < members.seated {
			q.suspected = now
		}
		// A member that is stopping has no seat, and keeps its queues for up to this long.
		if !q.reported && now.Sub(q.suspected) > s.sub.DrainTimeout+transports.SettleTimeout {
			q.reported = true
			s.member.Trouble(subject, fmt.Errorf("rabbitmq: queue %q is held by a consumer that is no member; "+
				"if `rabbitmqctl list_consumers` shows no other client, the broker has kept a dead one: "+
				"restart the node that leads the queue, which loses nothing", r.queue))
		}
	}
}

// waitsForSomeone reports that the queue has messages to send, or that a lone member is not
// its active consumer. Only that shows a dead one which has taken every message.
func (s *seating) waitsForSomeone(r *reader, census func() census) bool {
	if r.unverified.Load() && census().alone() {
		r.verify.Store(true)
		signal(r.nudge)
		return true
	}
	q, err := s.looking.findQueue(r.queue)
	return err == nil && q.Messages > 0
}

type census struct {
	seated, standing int
	known            bool // no seat is missing
}

func (c census) alone() bool { return c.known && c.seated == 1 && c.standing == 0 }

func (s *seating) census() census {
	c := census{known: true}
	for seat := range len(s.readers) + 1 {
		seen := s.look(seat)
		c.known = c.known && (seen.free || seen.taken)
		if seat < len(s.readers) {
			c.seated += seen.consumers
		} else {
			c.standing = seen.consumers
		}
	}
	return c
}

// awaitUnused reports that the queue has no consumer now that this member's has gone.
func (r *reader) awaitUnused(ctx context.Context) bool {
	s := session{conn: r.conn}
	defer s.close()
	for range unusedTries { // the queue hears of a closed channel a moment later
		if q, err := s.findQueue(r.queue); err != nil || q.Consumers == 0 {
			return true
		}
		select {
		case <-time.After(unusedPace):
		case <-ctx.Done():
			return false
		}
	}
	return false
}
