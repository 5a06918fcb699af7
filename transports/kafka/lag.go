package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/IBM/sarama"
	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/transports"
)

// adminConcurrency bounds the requests that one operator's call has open.
const adminConcurrency = 8

// standing is a subscription as the broker knows it.
type standing struct {
	source  *layout
	commits map[topicPartition]commit
	members int // of the group
	reading int // those of them that read the topic
}

// standing fails with ErrNotFound unless the topic exists and the group reads it.
func (t *Transport) standing(ctx context.Context, sub transports.Subscription) (standing, error) {
	if err := checkSupported(transports.TopicConfig{}, sub.Queue); err != nil {
		return standing{}, err
	}
	layouts, err := t.cluster.existing(ctx, sub.Topic)
	if err != nil {
		return standing{}, err
	}
	s := standing{source: layouts[0]}
	if s.commits, err = t.cluster.committed(ctx, sub.Group(), s.source.partitions()...); err != nil {
		return s, err
	}
	if s.members, s.reading, err = t.cluster.readers(ctx, sub.Group(), sub.Topic); err != nil {
		return s, err
	}
	if len(s.commits) == 0 && s.reading == 0 {
		return s, fmt.Errorf("group %q on topic %q: %w", sub.Group(), sub.Topic, transports.ErrNotFound)
	}
	return s, nil
}

// Lag implements [transports.LagReader]. It counts offsets, so a backlog that
// holds transaction markers or has been compacted looks larger than it is.
func (t *Transport) Lag(ctx context.Context, sub transports.Subscription) (transports.Lag, error) {
	s, err := t.standing(ctx, sub)
	if err != nil {
		return transports.Lag{}, ours(err)
	}
	partitions, err := t.backlogs(ctx, s.source, s.commits)
	if err != nil {
		return transports.Lag{}, ours(err)
	}
	redrives, err := t.redriveBacklogs(ctx, sub)
	return transports.Lag{Members: s.reading, Partitions: append(partitions, redrives...)}, ours(err)
}

func (t *Transport) redriveBacklogs(ctx context.Context, sub transports.Subscription) ([]transports.PartitionLag, error) {
	sub.Name = cmp.Or(sub.Name, strings.TrimSuffix(sub.GroupID, "."+sub.Topic))
	layouts, err := t.cluster.describe(ctx, redriveTopic(sub))
	if err != nil || layouts[0].err != nil { // another client's group has none
		return nil, err
	}
	commits, err := t.cluster.committed(ctx, sub.Group(), layouts[0].partitions()...)
	if err != nil {
		return nil, err
	}
	all, err := t.backlogs(ctx, layouts[0], commits)
	for i := range all {
		all[i].Partition = sideChannel(int32(i))
	}
	return slices.DeleteFunc(all, func(p transports.PartitionLag) bool { return p.Waiting == 0 }), err
}

func (t *Transport) backlogs(ctx context.Context, l *layout, commits map[topicPartition]commit) ([]transports.PartitionLag, error) {
	parts := l.partitions()
	oldest, ends, err := t.cluster.retained(ctx, parts...)
	if err != nil {
		return nil, err
	}
	lags := make([]transports.PartitionLag, len(parts))
	var reads errgroup.Group
	reads.SetLimit(adminConcurrency)
	for i, tp := range parts {
		reads.Go(func() (err error) {
			point := t.cluster.resumePoint(ctx, tp, l.id, commits[tp], ends[tp])
			lags[i], err = t.backlog(ctx, tp, point.from(oldest[tp]), ends[tp])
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
	case point.floor() > end:
		return checkpoint{}
	case point.high > end:
		return checkpoint{high: point.floor()}
	default:
		return point
	}
}

// backlog reads the first waiting record, for its age, and to pass the markers before it.
func (t *Transport) backlog(ctx context.Context, at topicPartition, point checkpoint, end int64) (transports.PartitionLag, error) {
	lag := transports.PartitionLag{Partition: int(at.partition)}
	first := int64(-1)
	reached, err := t.cluster.scan(ctx, at, point.floor(), end, func(r stored) bool {
		if point.finished(r.offset) || isMarks(r) {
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

// Groups implements [transports.GroupLister]. It names the groups that have
// committed an offset of the topic, other clients' included.
func (t *Transport) Groups(ctx context.Context, topic string) ([]string, error) {
	layouts, err := t.cluster.existing(ctx, topic)
	if err != nil {
		return nil, ours(err)
	}
	all, err := retry(ctx, func() (map[string]string, error) { return t.cluster.groups(ctx) })
	if err != nil {
		return nil, fmt.Errorf("kafka: list groups: %w", err)
	}
	var (
		mu     sync.Mutex
		groups []string
	)
	asks, ctx := errgroup.WithContext(ctx)
	asks.SetLimit(adminConcurrency)
	for group := range all {
		asks.Go(func() error {
			commits, err := t.cluster.committed(ctx, group, layouts[0].partitions()...)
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
	return groups, ours(err)
}

// groups asks every broker, since each knows only those that it coordinates.
func (c *cluster) groups(ctx context.Context) (map[string]string, error) {
	if _, err := c.describe(ctx); err != nil {
		return nil, err
	}
	c.mu.Lock()
	brokers := c.brokers
	c.mu.Unlock()
	all := map[string]string{}
	for _, addr := range brokers {
		res, err := send(ctx, c.pool, addr, (*sarama.Broker).ListGroups, &sarama.ListGroupsRequest{Version: 2})
		if err != nil {
			return nil, err
		}
		if res.Err != sarama.ErrNoError {
			return nil, res.Err
		}
		maps.Copy(all, res.Groups)
	}
	return all, nil
}
