package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/transports"
)

// adminConcurrency bounds the requests that one operator's call has open.
const adminConcurrency = 8

// operator answers an operator's calls.
type operator struct {
	cluster        *cluster
	source         *source
	producer       *producer
	publishTimeout time.Duration
}

// groupState is a subscription as the broker knows it.
type groupState struct {
	source  *layout
	commits map[topicPartition]commit
	members int // of the group
	reading int // those of them that read the topic
}

// groupState fails with ErrNotFound unless the topic exists and the group reads it.
func (o *operator) groupState(ctx context.Context, sub transports.Subscription) (groupState, error) {
	if err := checkSupported(transports.TopicConfig{}, sub.Queue); err != nil {
		return groupState{}, err
	}
	layouts, err := o.cluster.existing(ctx, sub.Topic)
	if err != nil {
		return groupState{}, err
	}
	s := groupState{source: layouts[0]}
	if s.commits, err = o.cluster.committed(ctx, sub.Group(), s.source.partitions()...); err != nil {
		return s, err
	}
	if s.members, s.reading, err = o.cluster.readers(ctx, sub.Group(), sub.Topic); err != nil {
		return s, err
	}
	if len(s.commits) == 0 && s.reading == 0 {
		return s, fmt.Errorf("group %q on topic %q: %w", sub.Group(), sub.Topic, transports.ErrNotFound)
	}
	return s, nil
}

// Lag implements [transports.LagReader].
func (o *operator) Lag(ctx context.Context, sub transports.Subscription) (transports.Lag, error) {
	s, err := o.groupState(ctx, sub)
	if err != nil {
		return transports.Lag{}, err
	}
	partitions, err := o.backlogs(ctx, s.source, s.commits)
	if err != nil {
		return transports.Lag{}, err
	}
	redrives, err := o.redriveBacklogs(ctx, sub)
	return transports.Lag{Members: s.reading, Partitions: append(partitions, redrives...)}, err
}

func (o *operator) redriveBacklogs(ctx context.Context, sub transports.Subscription) ([]transports.PartitionLag, error) {
	sub.Name = cmp.Or(sub.Name, strings.TrimSuffix(sub.GroupID, "."+sub.Topic))
	layouts, err := o.cluster.describe(ctx, redriveTopic(sub))
	if err != nil || layouts[0].err != nil { // another client's group has none
		return nil, err
	}
	commits, err := o.cluster.committed(ctx, sub.Group(), layouts[0].partitions()...)
	if err != nil {
		return nil, err
	}
	all, err := o.backlogs(ctx, layouts[0], commits)
	for i := range all {
		all[i].Partition = sideChannel(int32(i))
	}
	return slices.DeleteFunc(all, func(p transports.PartitionLag) bool { return p.Waiting == 0 }), err
}

func (o *operator) backlogs(ctx context.Context, l *layout, commits map[topicPartition]commit) ([]transports.PartitionLag, error) {
	parts := l.partitions()
	oldest, ends, err := o.cluster.retained(ctx, parts...)
	if err != nil {
		return nil, err
	}
	lags := make([]transports.PartitionLag, len(parts))
	var reads errgroup.Group
	reads.SetLimit(adminConcurrency)
	for i, tp := range parts {
		reads.Go(func() (err error) {
			point := o.cluster.resumePoint(ctx, tp, l.id, commits[tp], ends[tp])
			lags[i], err = o.backlog(ctx, tp, point.from(oldest[tp]), ends[tp])
			return err
		})
	}
	return lags, reads.Wait()
}

// resumePoint is the checkpoint that a member would make of a commit.
func (c *cluster) resumePoint(ctx context.Context, at topicPartition, topicID sarama.Uuid, from commit, end int64) checkpoint {
	point, stale := from.checkpoint(topicTag(topicID))
	if stale {
		return checkpoint{}
	}
	if read := from.position(point); read.epoch != noEpoch && read.epoch < c.leader(at).epoch {
		if v := c.validateOne(ctx, at, read); v.err == nil {
			point = point.below(v.intact.offset)
		}
	}
	switch {
	case point.lowWatermark() > end:
		return checkpoint{}
	case point.high > end:
		return checkpoint{high: point.lowWatermark()}
	default:
		return point
	}
}

// backlog reads the first waiting record, for its age, and to pass the markers before it.
func (o *operator) backlog(ctx context.Context, at topicPartition, point checkpoint, end int64) (transports.PartitionLag, error) {
	lag := transports.PartitionLag{Partition: int(at.partition)}
	first := int64(-1)
	reached, err := o.source.scan(ctx, at, point.lowWatermark(), end, func(r stored) bool {
		if point.finished(r.offset) || isRemoval(r) {
			return true
		}
		first, lag.Oldest = r.offset, decode(at.topic, r.Record, r.stamp).Time
		return false
	})
	if first >= 0 {
		reached = first
	}
	lag.Waiting = point.from(reached).waiting(end)
	// To count takes only the right to describe, and no record.
	if _, unreadable := errors.AsType[unreadableError](err); unreadable || isAny(err, sarama.ErrTopicAuthorizationFailed) {
		err = nil
	}
	return lag, err
}

// Groups implements [transports.GroupLister].
func (o *operator) Groups(ctx context.Context, topic string) ([]string, error) {
	layouts, err := o.cluster.existing(ctx, topic)
	if err != nil {
		return nil, err
	}
	all, err := retry(ctx, func() (map[string]string, error) { return o.cluster.groups(ctx) })
	if err != nil {
		return nil, fmt.Errorf("list groups: %w", err)
	}
	var (
		mu     sync.Mutex
		groups []string
	)
	asks, ctx := errgroup.WithContext(ctx)
	asks.SetLimit(adminConcurrency)
	for group := range all {
		asks.Go(func() error {
			commits, err := o.cluster.committed(ctx, group, layouts[0].partitions()...)
			if isAny(err, sarama.ErrGroupAuthorizationFailed) {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			if len(commits) > 0 {
				groups = append(groups, group)
			}
			return err
		})
	}
	err = asks.Wait()
	slices.Sort(groups)
	return groups, err
}
