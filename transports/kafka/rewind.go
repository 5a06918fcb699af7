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
func (o *operator) Rewind(ctx context.Context, sub transports.Subscription, to transports.Target, dryRun bool) ([]transports.Move, error) {
	if to.Start == 0 && to.Time.IsZero() && len(to.Offsets) == 0 {
		return nil, fmt.Errorf("%w: the target of the rewind is empty", transports.ErrInvalid)
	}
	s, err := o.groupState(ctx, sub)
	if err != nil {
		return nil, err
	}
	active := fmt.Errorf("group %q: %w", sub.Group(), transports.ErrActive)
	if s.members > 0 {
		return nil, active
	}
	oldest, err := o.cluster.oldest(ctx, s.source.partitions()...)
	if err != nil {
		return nil, err
	}
	targets, err := o.cluster.locate(ctx, s.source, to)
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
		err := o.cluster.place(ctx, sub.Group(), nonMember, commits)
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
