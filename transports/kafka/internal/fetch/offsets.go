package fetch

import (
	"context"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
)

// Offsets holds an offset for each partition.
type Offsets map[conn.TopicPartition]int64

// Oldest returns where each partition's retained records begin.
func Oldest(ctx context.Context, c *conn.Cluster, parts ...conn.TopicPartition) (Offsets, error) {
	return listOffsets(ctx, c, parts, sarama.OffsetOldest, sarama.ReadUncommitted)
}

// Retained returns each partition's first record, and one past its last.
func Retained(ctx context.Context, c *conn.Cluster, parts ...conn.TopicPartition) (oldest, ends Offsets, err error) {
	if oldest, err = Oldest(ctx, c, parts...); err == nil {
		ends, err = listOffsets(ctx, c, parts, sarama.OffsetNewest, sarama.ReadUncommitted)
	}
	return oldest, ends, err
}

// Latest returns each partition's end, or the start of an open transaction,
// whose records are yet to be published.
func Latest(ctx context.Context, c *conn.Cluster, parts ...conn.TopicPartition) (Offsets, error) {
	return listOffsets(ctx, c, parts, sarama.OffsetNewest, sarama.ReadCommitted)
}

// Since returns each partition's first record at or after a time, or its end.
func Since(ctx context.Context, c *conn.Cluster, at time.Time, parts ...conn.TopicPartition) (Offsets, error) {
	// The ends come first, or a record stored between the two requests would be skipped.
	found, err := Latest(ctx, c, parts...)
	if err != nil {
		return nil, err
	}
	timed, err := listOffsets(ctx, c, parts, max(at.UnixMilli(), 0), sarama.ReadCommitted)
	for tp, offset := range timed {
		if offset >= 0 {
			found[tp] = offset
		}
	}
	return found, err
}

func listOffsets(ctx context.Context, c *conn.Cluster, parts []conn.TopicPartition, timestamp int64, isolation sarama.IsolationLevel) (Offsets, error) {
	found := Offsets{}
	ask := func(addr string, parts []conn.TopicPartition) error {
		req := sarama.NewOffsetRequest(c.Config.Version)
		req.IsolationLevel = isolation
		for _, tp := range parts {
			req.AddBlock(tp.Topic, tp.Partition, timestamp, 1)
		}
		res, err := conn.Send(ctx, c, addr, (*sarama.Broker).GetAvailableOffsets, req)
		if err != nil {
			return err
		}
		for _, tp := range parts {
			block := res.GetBlock(tp.Topic, tp.Partition)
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
	return conn.RetryLeader(ctx, func() (Offsets, error) {
		byLeader := map[string][]conn.TopicPartition{}
		for _, tp := range parts {
			addr := c.Leader(tp).Addr
			byLeader[addr] = append(byLeader[addr], tp)
		}
		for addr, led := range byLeader {
			if err := ask(addr, led); err != nil {
				c.Refresh(ctx, parts...)
				return nil, fmt.Errorf("list offsets: %w", err)
			}
		}
		return found, nil
	})
}

// Locate returns the offsets that a target stands for. The zero one is the end.
func Locate(ctx context.Context, c *conn.Cluster, l *conn.Layout, to transports.Target) (Offsets, error) {
	parts := l.Partitions()
	switch {
	case to.Start == transports.Earliest:
		return Oldest(ctx, c, parts...)
	case !to.Time.IsZero():
		return Since(ctx, c, to.Time, parts...)
	case len(to.Offsets) == 0:
		return Latest(ctx, c, parts...)
	}
	oldest, ends, err := Retained(ctx, c, parts...)
	if err != nil {
		return nil, err
	}
	found := Offsets{}
	for partition, offset := range to.Offsets {
		if partition < 0 || partition >= len(parts) {
			return nil, fmt.Errorf("partition %d of %q, want 0 to %d: %w", partition, l.Name, len(parts)-1, transports.ErrNotFound)
		}
		tp := parts[partition]
		if offset < oldest[tp] || offset > ends[tp] {
			return nil, fmt.Errorf("offset %d of %v, want %d to %d: %w", offset, tp, oldest[tp], ends[tp], transports.ErrInvalid)
		}
		found[tp] = offset
	}
	return found, nil
}
