package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

// offsets holds an offset for each partition.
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
		res, err := send(ctx, c, addr, (*sarama.Broker).GetAvailableOffsets, req)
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

// locate returns the offsets that a target stands for. The zero one is the end.
func (c *cluster) locate(ctx context.Context, l *layout, to transports.Target) (offsets, error) {
	parts := l.partitions()
	switch {
	case to.Start == transports.Earliest:
		return c.oldest(ctx, parts...)
	case !to.Time.IsZero():
		return c.since(ctx, to.Time, parts...)
	case len(to.Offsets) == 0:
		return c.latest(ctx, parts...)
	}
	oldest, ends, err := c.retained(ctx, parts...)
	if err != nil {
		return nil, err
	}
	found := offsets{}
	for partition, offset := range to.Offsets {
		if partition < 0 || partition >= len(parts) {
			return nil, fmt.Errorf("partition %d of %q, want 0 to %d: %w", partition, l.name, len(parts)-1, transports.ErrNotFound)
		}
		tp := parts[partition]
		if offset < oldest[tp] || offset > ends[tp] {
			return nil, fmt.Errorf("offset %d of %v, want %d to %d: %w", offset, tp, oldest[tp], ends[tp], transports.ErrInvalid)
		}
		found[tp] = offset
	}
	return found, nil
}
