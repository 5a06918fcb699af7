package kafka

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

// lastCommits holds what this process last committed, for when the broker has
// forgotten it: a group expires or can be deleted while its members are cut off.
type lastCommits struct{ byPartition sync.Map }

type groupPartition struct {
	group string
	at    topicPartition
}

type lastCommit struct {
	commit
	topicID sarama.Uuid
}

func (l *lastCommits) remember(group string, at topicPartition, topicID sarama.Uuid, c commit) {
	l.byPartition.Store(groupPartition{group, at}, lastCommit{c, topicID})
}

func (l *lastCommits) recall(group string, at topicPartition, topicID sarama.Uuid) (commit, bool) {
	found, _ := l.byPartition.Load(groupPartition{group, at})
	last, ok := found.(lastCommit)
	return last.commit, ok && last.topicID == topicID && topicID != sarama.Uuid{}
}

// placeStart commits where partitions without an offset begin. A subscription that
// is resuming goes on from its last commits instead.
func (t *Transport) placeStart(ctx context.Context, sub transports.Subscription, as identity, starts map[topicPartition]commit) error {
	for tp := range starts {
		if !sub.Resuming {
			t.lastCommits.byPartition.Delete(groupPartition{sub.Group(), tp})
		} else if last, ok := t.lastCommits.recall(sub.Group(), tp, t.cluster.known(tp.topic).id); ok {
			starts[tp] = last
		}
	}
	return t.cluster.place(ctx, sub.Group(), as, starts)
}

// place commits offsets that were just looked up. It adds their topic's tag and
// their leader's epoch, so that they are not applied to another log.
func (c *cluster) place(ctx context.Context, group string, as identity, commits map[topicPartition]commit) error {
	// An epoch from before the look-up could end below the offset, and so feign a cut.
	if _, err := c.describe(ctx, topicsOf(slices.Collect(maps.Keys(commits)))...); err != nil {
		return err
	}
	full, bare := maps.Clone(commits), map[topicPartition]commit{}
	for tp, entry := range commits {
		if bare[tp] = (commit{offset: entry.offset}); entry.metadata == "" {
			entry = checkpoint{high: entry.offset}.commit(topicTag(c.known(tp.topic).id), defaultMetadataBytes)
			entry.epoch = c.leader(tp).epoch
			full[tp] = entry
		}
	}
	_, err := c.commit(ctx, group, as, full)
	if errors.Is(err, sarama.ErrOffsetMetadataTooLarge) {
		_, err = c.commit(ctx, group, as, bare)
	}
	return err
}
