package rabbitmq

import (
	"context"
	"fmt"

	"github.com/lanebus/lanebus/transports"
)

// Lag implements [transports.LagReader]. The broker counts only the messages
// that it has not yet sent to a member, and cannot tell their age.
func (t *Transport) Lag(ctx context.Context, sub transports.Subscription) (transports.Lag, error) {
	lag, err := askControl(ctx, t, func(s *session) (lag transports.Lag, err error) {
		queues, err := t.findQueues(s, sub)
		if err != nil {
			return lag, err
		}
		lag.ExcludesHeld = true
		for partition, name := range queues {
			q, err := s.findQueue(name)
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
	return lag, aboutSubscription(sub, err)
}

// countInSlots counts members by their slots, because a queue does not count the
// consumers that wait behind its active one.
func countInSlots(s *session, n names, queues int) (members int) {
	for slot := range queues + 1 {
		q, _ := s.findQueue(n.slot(slot)) // nobody is in one that is missing
		members += q.Consumers
	}
	return members
}

// findQueues names a subscription's queues, and creates nothing.
func (t *Transport) findQueues(s *session, sub transports.Subscription) ([]string, error) {
	if err := sub.CheckNames(); err != nil {
		return nil, err
	}
	if sub.Queue != "" {
		return []string{sub.Queue}, nil
	}
	guess := transports.DefaultPartitions
	if last, ok := t.counts.Load(namesOf(sub)); ok {
		guess, _ = last.(int)
	}
	partitions, err := s.findPartitions(namesOf(sub), guess)
	if err != nil {
		return nil, err
	}
	t.counts.Store(namesOf(sub), partitions)
	return layout{partitions: partitions}.queues(sub), nil
}

func aboutSubscription(sub transports.Subscription, err error) error {
	if err == nil {
		return nil
	}
	return failed(fmt.Errorf("subscription %q of topic %q: %w", sub.Name, sub.Topic, err))
}

// Rewind implements [transports.Rewinder] by saying why it cannot be done, with
// an error that wraps [errors.ErrUnsupported].
func (t *Transport) Rewind(context.Context, transports.Subscription, transports.Target, bool) ([]transports.Move, error) {
	return nil, failed(errNoHistory)
}
