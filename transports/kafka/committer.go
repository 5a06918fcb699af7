package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

const (
	// commitInterval bounds the work that a crash repeats.
	commitInterval = 100 * time.Millisecond

	// recommitInterval keeps the offset of a quiet partition young. While a group has
	// members, Kafka ages the offsets of a topic that none of them reads from their
	// last commit (KIP-211), and may be set to keep them for just a minute.
	recommitInterval = 10 * time.Second

	// handOverTimeout is how long released partitions wait for those that are
	// still draining, so that one rebalance can move them all.
	handOverTimeout = time.Second
)

// committer records a session's progress, and gives up each assignment once its final
// checkpoint is recorded.
type committer struct {
	*session
	askedLimit, warnedHoldUp bool

	failingAt  time.Time // zero while commits work
	releasedAt time.Time // zero unless the group has yet to hear of a release
}

func (s *session) keepCommitted(life context.Context) {
	c := &committer{session: s}
	every(life, commitInterval, s.commitNow, func() {
		c.commit(life)
		c.announceReleases()
		c.answerHoldUp(life)
	})
}

func (c *committer) commit(life context.Context) {
	assignments := map[topicPartition]*assignment{}
	due, final := map[topicPartition]commit{}, map[topicPartition]commit{}
	for _, a := range c.owned() {
		point, epoch, drained := a.checkpoint()
		next := point.trimmed().commit(topicTag(a.topicID), c.metadata.bytes())
		next.epoch = epoch
		if assignments[a.at] = a; drained {
			final[a.at] = next
		}
		if next != a.recorded || time.Since(a.recordedAt) > recommitInterval {
			due[a.at] = next
		}
	}
	// A lost window's progress may not be committed, even while the broker would take it.
	if life.Err() != nil {
		return
	}
	var err error
	if len(due) > 0 {
		var recorded []topicPartition
		recorded, err = c.cluster.commit(life, c.sub.Group(), c.group.identity(), due)
		for tp, next := range due {
			if assignments[tp].recorded != next {
				assignments[tp].recorded.metadata = "?" // unless it is confirmed below, the broker may hold either
			}
		}
		for _, tp := range recorded {
			a := assignments[tp]
			c.lastCommits.remember(c.sub.Group(), tp, a.topicID, due[tp])
			if due[tp].offset > a.recorded.offset {
				c.trimRedrives(life, a, position{due[tp].offset, due[tp].epoch})
			}
			a.recorded, a.recordedAt = due[tp], time.Now()
		}
	}
	c.report(life, err)

	c.mu.Lock()
	defer c.mu.Unlock()
	for tp, last := range final {
		if assignments[tp].recorded == last {
			delete(c.assignments, tp)
			signal(c.released)
			if c.releasedAt.IsZero() {
				c.releasedAt = time.Now()
			}
		}
	}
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
		expected := transient(err) || errors.Is(err, sarama.ErrIllegalGeneration)
		if !expected || time.Since(c.failingAt) > troubleAfter {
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
	if c.stopping && len(c.assignments) == 0 {
		return // leaving does that
	}
	for _, a := range c.assignments {
		if (c.stopping || a.isRevoked()) && time.Since(c.releasedAt) < handOverTimeout {
			return
		}
	}
	c.releasedAt = time.Time{}
	signal(c.rejoin)
}

// trimRedrives erases the redriven copies that have been handled. Without the
// right to, they stay, and do no harm.
func (c *committer) trimRedrives(life context.Context, a *assignment, handled position) {
	if a.at.topic == c.sub.Topic || c.declarer.noDeclare {
		return
	}
	ctx, cancel := context.WithTimeout(life, leaveTimeout)
	defer cancel()
	if err := c.cluster.eraseRead(ctx, a.at, a.topicID, handled); err != nil {
		c.cluster.log.Debug("kafka: handled redrives were not erased", "topic", a.at.topic, "error", err)
	}
}

// eraseRead erases what has been read, unless the topic was replaced or its log
// cut short, in which case those offsets are of records that nobody has seen.
func (c *cluster) eraseRead(ctx context.Context, at topicPartition, topicID sarama.Uuid, read position) error {
	if err := c.unreplaced(ctx, at.topic, topicID); err != nil {
		return err
	}
	if v := c.validateOne(ctx, at, read); v.err != nil || v.intact.offset < read.offset {
		return cmp.Or(v.err, errors.New("the log was cut short"))
	}
	return c.erase(ctx, at, read.offset)
}
