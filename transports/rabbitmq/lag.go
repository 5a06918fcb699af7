package rabbitmq

import (
	"context"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

// lag counts the messages that the broker has not yet sent to a member.
func (d *declarer) lag(ctx context.Context, sub transports.Subscription) (transports.Lag, error) {
	lag, err := conn.Ask(ctx, d.control, func(s *conn.Session) (lag transports.Lag, err error) {
		queues, err := d.findQueues(s, sub)
		if err != nil {
			return lag, err
		}
		lag.ExcludesHeld = true
		for partition, name := range queues {
			q, err := s.FindQueue(name)
			if err != nil {
				return transports.Lag{}, err
			}
			lag.Members = max(lag.Members, q.Consumers)
			lag.Partitions = append(lag.Partitions, transports.PartitionLag{Partition: partition, Waiting: int64(q.Messages)})
		}
		if sub.Queue == "" && queues[0] != namesOf(sub).shared() {
			lag.Members = max(lag.Members, countInSlots(s, namesOf(sub), len(queues)))
		}
		return lag, nil
	})
	return lag, conn.AboutSubscription(sub, err)
}

// countInSlots counts members by their slots, because a queue does not count the
// consumers that wait behind its active one.
func countInSlots(s *conn.Session, n names, queues int) (members int) {
	for slot := range queues + 1 {
		q, _ := s.FindQueue(n.slot(slot)) // nobody is in one that is missing
		members += q.Consumers
	}
	return members
}

// findQueues names a subscription's queues, and creates nothing.
func (d *declarer) findQueues(s *conn.Session, sub transports.Subscription) ([]string, error) {
	if err := sub.CheckNames(); err != nil {
		return nil, err
	}
	if sub.Queue != "" {
		return []string{sub.Queue}, nil
	}
	guess := transports.DefaultPartitions
	if last, ok := d.counts.Load(namesOf(sub)); ok {
		guess, _ = last.(int)
	}
	partitions, err := findPartitions(s, namesOf(sub), guess)
	if err != nil {
		return nil, err
	}
	d.counts.Store(namesOf(sub), partitions)
	return layout{partitions: partitions}.queues(sub), nil
}
