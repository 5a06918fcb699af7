package kafka

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

type offsets map[topicPartition]int64

// oldest returns where each partition's retained records begin.
func (c *cluster) oldest(ctx context.Context, parts ...topicPartition) (offsets, error) {
	return c.listOffsets(ctx, parts, sarama.OffsetOldest, sarama.ReadUncommitted)
}

// retained returns each partition's first record, and one past its last.
func (c *cluster) retained(ctx context.Context, parts ...topicPartition) (oldest, ends offsets, err error) {
	if oldest, err = c.oldest(ctx, parts...); err == nil {
		ends, err = c.listOffsets(ctx, parts, sarama.OffsetNewest, sarama.ReadUncommitted)
	}
	return oldest, ends, err
}

// latest returns each partition's end, or the start of an open transaction,
// whose records are yet to be published.
func (c *cluster) latest(ctx context.Context, parts ...topicPartition) (offsets, error) {
	return c.listOffsets(ctx, parts, sarama.OffsetNewest, sarama.ReadCommitted)
}

// since returns each partition's first record at or after a time, or its end.
func (c *cluster) since(ctx context.Context, at time.Time, parts ...topicPartition) (offsets, error) {
	// The ends come first, or a record stored between the two requests would be skipped.
	found, err := c.latest(ctx, parts...)
	if err != nil {
		return nil, err
	}
	timed, err := c.listOffsets(ctx, parts, max(at.UnixMilli(), 0), sarama.ReadCommitted)
	for tp, offset := range timed {
		if offset >= 0 {
			found[tp] = offset
		}
	}
	return found, err
}

func (c *cluster) listOffsets(ctx context.Context, parts []topicPartition, timestamp int64, isolation sarama.IsolationLevel) (offsets, error) {
	found := offsets{}
	ask := func(addr string, parts []topicPartition) error {
		req := sarama.NewOffsetRequest(c.config.Version)
		req.IsolationLevel = isolation
		for _, tp := range parts {
			req.AddBlock(tp.topic, tp.partition, timestamp, 1)
		}
		res, err := send(ctx, c.pool, addr, (*sarama.Broker).GetAvailableOffsets, req)
		if err != nil {
			return err
		}
		for _, tp := range parts {
			block := res.GetBlock(tp.topic, tp.partition)
			if block == nil {
				return sarama.ErrIncompleteResponse
			}
			if block.Err != sarama.ErrNoError {
				return fmt.Errorf("%v: %w", tp, block.Err)
			}
			found[tp] = block.Offset
		}
		return nil
	}
	return retry(ctx, func() (offsets, error) {
		byLeader := map[string][]topicPartition{}
		for _, tp := range parts {
			addr := c.leader(tp).addr
			byLeader[addr] = append(byLeader[addr], tp)
		}
		for addr, led := range byLeader {
			if err := ask(addr, led); err != nil {
				c.refresh(ctx, parts...)
				return nil, fmt.Errorf("list offsets: %w", err)
			}
		}
		return found, nil
	})
}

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
	ask := func(addr string) error {
		req := &sarama.OffsetFetchRequest{Version: 5, ConsumerGroup: group}
		for _, tp := range parts {
			req.AddPartition(tp.topic, tp.partition)
		}
		res, err := send(ctx, c.pool, addr, (*sarama.Broker).FetchOffset, req)
		if err != nil || res.Err == sarama.ErrGroupIDNotFound {
			return err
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
	if err := retryErr(ctx, func() error { return c.withCoordinator(ctx, group, ask) }); err != nil {
		return nil, fmt.Errorf("read the offsets of group %q: %w", group, err)
	}
	return found, nil
}

// identity is who a member is to its coordinator.
type identity struct {
	member     string
	generation int32
}

// outsider may commit only while the group has no members.
var outsider = identity{generation: sarama.GroupGenerationUndefined}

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
	err = c.withCoordinator(ctx, group, func(addr string) error {
		res, err := send(ctx, c.pool, addr, (*sarama.Broker).CommitOffset, req)
		if err != nil {
			return err
		}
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

// erase deletes a partition's records below an offset. It tries once.
func (c *cluster) erase(ctx context.Context, tp topicPartition, below int64) error {
	res, err := send(ctx, c.pool, c.leader(tp).addr, (*sarama.Broker).DeleteRecords, &sarama.DeleteRecordsRequest{
		Version: 1, Timeout: brokerTimeout,
		Topics: map[string]*sarama.DeleteRecordsRequestTopic{tp.topic: {PartitionOffsets: map[int32]int64{tp.partition: below}}},
	})
	if err != nil {
		return err
	}
	if topic := res.Topics[tp.topic]; topic != nil && topic.Partitions[tp.partition] != nil {
		return codeError(topic.Partitions[tp.partition].Err)
	}
	return sarama.ErrIncompleteResponse
}
