package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

// Rewind implements [transports.Rewinder].
func (t *Transport) Rewind(ctx context.Context, sub transports.Subscription, to transports.Target, dryRun bool) ([]transports.Move, error) {
	moves, err := t.rewind(ctx, sub, to, dryRun)
	return moves, ours(err)
}

func (t *Transport) rewind(ctx context.Context, sub transports.Subscription, to transports.Target, dryRun bool) ([]transports.Move, error) {
	if to.Start == 0 && to.Time.IsZero() && len(to.Offsets) == 0 {
		return nil, fmt.Errorf("%w: the target of the rewind is empty", transports.ErrInvalid)
	}
	s, err := t.standing(ctx, sub)
	if err != nil {
		return nil, err
	}
	active := fmt.Errorf("group %q: %w", sub.Group(), transports.ErrActive)
	if s.members > 0 {
		return nil, active
	}
	oldest, err := t.cluster.oldest(ctx, s.source.partitions()...)
	if err != nil {
		return nil, err
	}
	targets, err := t.cluster.locate(ctx, s.source, to)
	if err != nil {
		return nil, err
	}
	var moves []transports.Move
	commits := map[topicPartition]commit{}
	for _, tp := range slices.SortedFunc(maps.Keys(targets), topicPartition.compare) {
		moves = append(moves, transports.Move{Partition: int(tp.partition), From: max(s.commits[tp].offset, oldest[tp]), To: targets[tp]})
		commits[tp] = commit{offset: targets[tp]} // with nothing finished, so nothing above it is skipped
	}
	if dryRun {
		return moves, nil
	}
	err = retryErr(ctx, func() error {
		err := t.cluster.place(ctx, sub.Group(), outsider, commits)
		if errors.Is(err, sarama.ErrUnknownMemberId) { // one has joined meanwhile
			return active
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return moves, nil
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
