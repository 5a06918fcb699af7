package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/IBM/sarama"
)

// commit is what a group has recorded for one partition.
type commit struct {
	offset   int64
	metadata string
	epoch    int32 // of the checkpoint's position; it has none without metadata
}

// committed leaves out the partitions for which the group has recorded nothing.
func (c *cluster) committed(ctx context.Context, group string, parts ...topicPartition) (map[topicPartition]commit, error) {
	found := map[topicPartition]commit{}
	if len(parts) == 0 {
		return found, nil
	}
	req := &sarama.OffsetFetchRequest{Version: 5, ConsumerGroup: group}
	for _, tp := range parts {
		req.AddPartition(tp.topic, tp.partition)
	}
	read := func(res *sarama.OffsetFetchResponse) error {
		if res.Err == sarama.ErrGroupIDNotFound {
			return nil
		}
		if res.Err != sarama.ErrNoError {
			return res.Err
		}
		for _, tp := range parts {
			switch block := res.GetBlock(tp.topic, tp.partition); {
			case block == nil:
				return sarama.ErrIncompleteResponse
			case block.Err != sarama.ErrNoError:
				return fmt.Errorf("%v: %w", tp, block.Err)
			case block.Offset >= 0:
				found[tp] = commit{block.Offset, block.Metadata, block.LeaderEpoch}
			}
		}
		return nil
	}
	if err := retryErr(ctx, func() error { return askCoordinator(ctx, c, group, (*sarama.Broker).FetchOffset, req, read) }); err != nil {
		return nil, fmt.Errorf("read the offsets of group %q: %w", group, err)
	}
	return found, nil
}

// identity is who a member is to its coordinator.
type identity struct {
	member     string
	generation int32
}

// nonMember may commit only while the group has no members.
var nonMember = identity{generation: sarama.GroupGenerationUndefined}

// commit tries once. It returns the partitions that were recorded, and the
// failure of one that was not.
func (c *cluster) commit(ctx context.Context, group string, as identity, commits map[topicPartition]commit) (recorded []topicPartition, err error) {
	req := &sarama.OffsetCommitRequest{Version: 6, ConsumerGroup: group, ConsumerID: as.member, ConsumerGroupGeneration: as.generation}
	for tp, entry := range commits {
		if entry.metadata == "" {
			entry.epoch = noEpoch
		}
		req.AddBlockWithLeaderEpoch(tp.topic, tp.partition, entry.offset, entry.epoch, 0, entry.metadata)
	}
	err = askCoordinator(ctx, c, group, (*sarama.Broker).CommitOffset, req, func(res *sarama.OffsetCommitResponse) (err error) {
		for tp := range commits {
			switch code, answered := res.Errors[tp.topic][tp.partition]; {
			case !answered:
				err = cmp.Or(err, sarama.ErrIncompleteResponse)
			case code != sarama.ErrNoError:
				err = cmp.Or(err, fmt.Errorf("commit %v for group %q: %w", tp, group, code))
			default:
				recorded = append(recorded, tp)
			}
		}
		return err
	})
	return recorded, err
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
