package topology

import (
	"context"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

// Lag counts the messages that the broker has not yet sent to a member.
func (d *Declarer) Lag(ctx context.Context, sub transports.Subscription) (transports.Lag, error) {
	lag, err := conn.Ask(ctx, d.control, func(s *conn.Session) (transports.Lag, error) {
		lag, err := d.readLag(s, sub, false)
		if err == nil {
			if paused, _ := d.paused(s, PauseSwitch(sub)); paused {
				lag.Members += countPaused(s, sub)
			}
		}
		return lag, err
	})
	return lag, conn.AboutSubscription(sub, err)
}

// Consuming counts the members that are not waiting out a pause.
func (d *Declarer) Consuming(ctx context.Context, sub transports.Subscription) (int, error) {
	lag, err := conn.Ask(ctx, d.control, func(s *conn.Session) (transports.Lag, error) { return d.readLag(s, sub, false) })
	return lag.Members, conn.AboutSubscription(sub, err)
}

// readLag, if quick, asks about fewer slots, and may miss a member for the second
// after others have left.
func (d *Declarer) readLag(s *conn.Session, sub transports.Subscription, quick bool) (lag transports.Lag, err error) {
	l, err := d.findCurrent(s, sub)
	if err != nil {
		return lag, err
	} else if l.Leaving() {
		return d.leavingLag(s, sub, l)
	}
	queues := l.Queues(sub)
	lag.ExcludesHeld = true
	for partition, name := range queues {
		q, err := s.FindQueue(name)
		if err != nil {
			return transports.Lag{}, err
		}
		lag.Members = max(lag.Members, q.Consumers)
		lag.Partitions = append(lag.Partitions, transports.PartitionLag{Partition: partition, Waiting: int64(q.Messages)})
	}
	switch {
	case sub.Queue != "" || queues[0] == NamesOf(sub).shared():
	case !quick:
		lag.Members = max(lag.Members, countInSlots(s, NamesOf(sub), len(queues)))
	case lag.Members > 0:
		lag.Members = max(lag.Members, countInLowSlots(s, NamesOf(sub), len(queues)))
	}
	return lag, nil
}

// countInSlots counts members by their slots, because a queue does not count the
// consumers that wait behind its active one.
func countInSlots(s *conn.Session, n Names, queues int) (members int) {
	for slot := range queues + 1 {
		q, _ := s.FindQueue(n.Slot(slot)) // nobody is in one that is missing
		members += q.Consumers
	}
	return members
}

// FindQueues names the queues that are to get a subscription's messages, and creates nothing.
// While they are provisional, a resize may delete them and make them again, so nothing may be sent there.
func (d *Declarer) FindQueues(s *conn.Session, sub transports.Subscription) (queues []string, provisional bool, err error) {
	l, err := d.findCurrent(s, sub)
	if err != nil {
		return nil, false, err
	} else if l.Leaving() {
		l = l.successor()
		provisional, err = found(s.FindExchange(NamesOf(sub).todo(l.generation, stageDetour)))
	}
	return l.Queues(sub), provisional, err
}
