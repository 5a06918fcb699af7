package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/coordinator"
	"github.com/lanebus/lanebus/transports/kafka/internal/fetch"
	"github.com/lanebus/lanebus/transports/kafka/internal/topology"
)

const (
	// commitInterval bounds the work that a crash repeats.
	commitInterval = 100 * time.Millisecond

	// recommitInterval keeps the offset of a quiet partition young. While a group has
	// members, Kafka ages the offsets of a topic that none of them reads from their
	// last commit (KIP-211), and may be set to keep them for just a minute.
	recommitInterval = 20 * time.Second

	// handOverTimeout is how long released partitions wait for those that are
	// still draining, so that one rebalance can move them all.
	handOverTimeout = time.Second
)

// committer records a session's progress, and gives up each assignment once its final
// checkpoint is recorded.
type committer struct {
	*session
	limitAsks    int // maxLimitAsks once the broker has answered
	limitAskedAt time.Time
	warnedHoldUp bool

	recommitAt time.Time
	failingAt  time.Time // zero while commits work
	releasedAt time.Time // zero unless the group has yet to hear of a release
}

func (s *session) keepCommitted(life context.Context) {
	c := &committer{session: s}
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	var stirred <-chan struct{} // nil unless it rests
	for {
		select {
		case <-stirred:
			stirred = nil
			ticker.Reset(commitInterval)
			continue
		case <-ticker.C:
		case <-s.commitNow:
		case <-life.Done():
			return
		}
		settled := c.commit(life)
		c.announceReleases()
		c.answerHoldUp(life)
		switch {
		case settled && c.releasedAt.IsZero() && !c.gate.borrowing():
			stirred = s.stirred
			ticker.Reset(max(time.Until(c.recommitAt), commitInterval))
		case stirred != nil:
			stirred = nil
			ticker.Reset(commitInterval)
		}
	}
}

// commit reports whether all is recorded, and nothing is left to finish.
func (c *committer) commit(life context.Context) (settled bool) {
	recommit := time.Until(c.recommitAt) <= 0
	if settled = true; recommit { // a little early by chance, or all subscriptions would need a connection at once
		c.recommitAt = time.Now().Add(recommitInterval - rand.N(recommitInterval/5)) //nolint:gosec // jitter is no secret
	}
	assignments := map[conn.TopicPartition]*assignment{}
	due, final := map[conn.TopicPartition]coordinator.Commit{}, map[conn.TopicPartition]coordinator.Commit{}
	for _, a := range c.owned() {
		point, epoch, drained := a.checkpoint()
		next := point.Trimmed().Commit(coordinator.TopicTag(a.topicID), c.metadata.bytes())
		next.Epoch = epoch
		if assignments[a.at] = a; drained {
			final[a.at] = next
		}
		settled = settled && len(point.Unfinished) == 0 && a.resting()
		if next != a.recorded || recommit || a.recordedAt.IsZero() {
			due[a.at] = next
		}
	}
	// A lost window's progress may not be committed, even while the broker would take it.
	if life.Err() != nil {
		return false
	}
	var err error
	if len(due) > 0 {
		var recorded []conn.TopicPartition
		recorded, err = coordinator.Store(life, c.Cluster, c.sub.Group(), c.group.identity(), due)
		for tp, next := range due {
			if assignments[tp].recorded != next {
				assignments[tp].recorded.Metadata = "?" // unless it is confirmed below, the broker may hold either
			}
		}
		for _, tp := range recorded {
			a := assignments[tp]
			c.lastCommits.remember(c.sub.Group(), tp, a.topicID, due[tp])
			if due[tp].Offset > a.recorded.Offset {
				c.trimRedrives(life, a, conn.Position{Offset: due[tp].Offset, Epoch: due[tp].Epoch})
			}
			a.recorded, a.recordedAt = due[tp], time.Now()
		}
	}
	if c.report(life, err); err != nil && recommit {
		c.recommitAt = time.Time{}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for tp, last := range final {
		if assignments[tp].recorded == last {
			delete(c.assignments, tp)
			conn.Signal(c.released)
			if c.releasedAt.IsZero() {
				c.releasedAt = time.Now()
			}
		}
	}
	return settled && err == nil
}

func (c *committer) report(life context.Context, err error) {
	switch {
	case life.Err() != nil:
	case err == nil:
		if !c.failingAt.IsZero() {
			c.failingAt = time.Time{}
			c.member.Trouble(subjectCommits, nil)
		}
	case errors.Is(err, sarama.ErrOffsetMetadataTooLarge) && c.metadata.bytes() > 0:
		c.shrinkMetadata(life)
	default:
		if c.failingAt.IsZero() {
			c.failingAt = time.Now()
		}
		expected := conn.Transient(err) || errors.Is(err, sarama.ErrIllegalGeneration)
		if !expected || time.Since(c.failingAt) > conn.TroubleAfter {
			c.member.Trouble(subjectCommits, fmt.Errorf("kafka: %w", err))
		}
	}
}

// announceReleases starts the rebalance that hands released partitions on.
func (c *committer) announceReleases() {
	if c.releasedAt.IsZero() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.staying || c.stopping && len(c.assignments) == 0 {
		return // it keeps them, or leaving does that
	}
	for _, a := range c.assignments {
		if (c.stopping || a.isRevoked()) && time.Since(c.releasedAt) < handOverTimeout {
			return
		}
	}
	c.releasedAt = time.Time{}
	conn.Signal(c.rejoin)
}

// trimRedrives erases the redriven copies that have been handled. Without the
// right to, they stay, and do no harm.
func (c *committer) trimRedrives(life context.Context, a *assignment, handled conn.Position) {
	if a.at.Topic == c.sub.Topic || c.Declarer.NoDeclare {
		return
	}
	ctx, cancel := context.WithTimeout(life, leaveTimeout)
	defer cancel()
	if err := eraseRead(ctx, c.Cluster, a.at, a.topicID, handled); err != nil {
		c.Cluster.Log.Debug("kafka: handled redrives were not erased", "topic", a.at.Topic, "error", err)
	}
}

// eraseRead erases what has been read, unless the topic was replaced or its log
// cut short, in which case those offsets are of records that nobody has seen.
func eraseRead(ctx context.Context, c *conn.Cluster, at conn.TopicPartition, topicID sarama.Uuid, read conn.Position) error {
	if err := topology.Unreplaced(ctx, c, at.Topic, topicID); err != nil {
		return err
	}
	if v := fetch.ValidateOne(ctx, c, at, read); v.Err != nil || v.Intact.Offset < read.Offset {
		return cmp.Or(v.Err, errors.New("the log was cut short"))
	}
	return topology.Erase(ctx, c, at, read.Offset)
}
