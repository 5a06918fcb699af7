package kafka

import (
	"context"
	"errors"
	"slices"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

// declare makes a subscription: a consumer group with a committed offset for each
// partition, and two side topics.
func (co *consumer) declare(ctx context.Context, sub transports.Subscription) error {
	if err := checkSupported(sub.Config, sub.Queue); err != nil {
		return err
	}
	// The topic comes first, so that a refused declaration leaves nothing behind.
	source, err := co.declarer.declareTopic(ctx, topicSpec{name: sub.Topic, config: sub.Config})
	if err != nil && (source == nil || !sub.Resuming) {
		return err
	}
	sides, err := co.declarer.ensure(ctx, redriveSpec(sub), deadLetterSpec(sub))
	if err != nil {
		return err
	}
	return retryErr(ctx, func() error { return co.commitStart(ctx, sub, source, sides[0]) })
}

// commitStart gives an offset to each partition that has none.
//
// Kafka has no compare-and-set, so two processes may both find none. But each
// picks its offsets before it looks, and so before either Declare can return:
// whichever commits last skips nothing that was published after that.
func (co *consumer) commitStart(ctx context.Context, sub transports.Subscription, source, redrives *layout) error {
	c, group, own := co.cluster, sub.Group(), source.partitions()
	all := slices.Concat(own, redrives.partitions())
	var chosen offsets
	var err error
	switch {
	case sub.Resuming:
	case sub.Start == transports.Latest:
		chosen, err = c.latest(ctx, own...)
	case !sub.StartTime.IsZero():
		chosen, err = c.since(ctx, sub.StartTime, own...)
	}
	if err != nil {
		return err
	}
	lacking := func() (map[topicPartition]commit, error) {
		oldest, err := c.oldest(ctx, all...)
		if err != nil {
			return nil, err
		}
		have, err := c.committed(ctx, group, all...)
		isNew := !slices.ContainsFunc(all, func(tp topicPartition) bool { _, ok := have[tp]; return ok })
		commits := map[topicPartition]commit{}
		for tp, offset := range oldest {
			if start, ok := chosen[tp]; ok && isNew {
				offset = start
			}
			if _, ok := have[tp]; !ok {
				commits[tp] = commit{offset: offset}
			}
		}
		return commits, err
	}
	commitAs := func(who identity) error {
		commits, err := lacking()
		if err == nil && len(commits) > 0 {
			err = co.placeStart(ctx, sub, who, commits)
		}
		return err
	}
	if have, err := c.committed(ctx, group, all...); err != nil || len(have) == len(all) {
		return err
	}
	if err = commitAs(nonMember); !errors.Is(err, sarama.ErrUnknownMemberId) {
		return err
	}

	// The group has members. If it has offsets too, they will commit the rest.
	// Otherwise the start can only be recorded by joining them.
	if commits, err := lacking(); err != nil || len(commits) < len(all) {
		return err
	}
	visitor := newMembership(co, group)
	defer visitor.leave(ctx)
	if _, err := visitor.rebalance(ctx, nil, nil); err != nil {
		return err
	}
	// Another client's members that read the topic must not be sent back to its beginning.
	if _, reading, err := c.readers(ctx, group, sub.Topic); err != nil || reading > 0 && chosen == nil {
		return err
	}
	if err = commitAs(visitor.identity()); isAny(err, sarama.ErrIllegalGeneration, sarama.ErrUnknownMemberId) {
		return sarama.ErrRebalanceInProgress
	}
	return err
}

// placeStart commits where partitions without an offset begin. A subscription that
// is resuming goes on from its last commits instead.
func (co *consumer) placeStart(ctx context.Context, sub transports.Subscription, as identity, starts map[topicPartition]commit) error {
	for tp := range starts {
		if !sub.Resuming {
			co.lastCommits.byPartition.Delete(groupPartition{sub.Group(), tp})
		} else if last, ok := co.lastCommits.recall(sub.Group(), tp, co.cluster.known(tp.topic).id); ok {
			starts[tp] = last
		}
	}
	return co.cluster.place(ctx, sub.Group(), as, starts)
}
