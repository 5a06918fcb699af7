package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

const (
	// commitInterval bounds the work that a crash repeats.
	commitInterval = 100 * time.Millisecond

	// handOverPatience is how long released partitions wait for those that are
	// still draining, so that one rebalance can move them all.
	handOverPatience = time.Second
)

// committer records a session's progress, and gives up each claim once its final
// checkpoint is recorded.
type committer struct {
	*session
	metadataLimit int
	failingAt     time.Time // zero while commits work
	releasedAt    time.Time // zero unless the group has yet to hear of a release
}

func (s *session) keepCommitted(life context.Context) {
	c := &committer{session: s, metadataLimit: maxMetadataBytes}
	every(life, commitInterval, s.commitNow, func() {
		c.commit(life)
		c.announceReleases()
	})
}

func (c *committer) commit(life context.Context) {
	claims := map[topicPartition]*claim{}
	due, final := map[topicPartition]commit{}, map[topicPartition]commit{}
	for _, cl := range c.owned() {
		point, drained := cl.checkpoint()
		next := point.commit(cl.tag, c.metadataLimit)
		if claims[cl.at] = cl; drained {
			final[cl.at] = next
		}
		if next != cl.recorded {
			due[cl.at] = next
		}
	}
	// A lost window's progress may not be committed, even while the broker would take it.
	if life.Err() != nil {
		return
	}
	var err error
	if len(due) > 0 {
		var recorded []topicPartition
		recorded, err = c.t.cluster.commit(life, c.sub.Group(), c.group.identity(), due)
		for tp := range due {
			claims[tp].recorded.metadata = "?" // unless it is confirmed below, the broker may hold either
		}
		for _, tp := range recorded {
			c.trimRedrives(life, tp, claims[tp].recorded.offset, due[tp].offset)
			claims[tp].recorded = due[tp]
		}
	}
	c.report(life, err)

	c.mu.Lock()
	defer c.mu.Unlock()
	for tp, last := range final {
		if claims[tp].recorded == last {
			delete(c.claims, tp)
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
	case errors.Is(err, sarama.ErrOffsetMetadataTooLarge) && c.metadataLimit > 0:
		c.metadataLimit /= 2
		c.t.opts.Logger.Warn("kafka: the broker's offset.metadata.max.bytes is below its default, so a hand-over may repeat messages",
			"group", c.sub.Group(), "trying", c.metadataLimit)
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
	if c.stopping && len(c.claims) == 0 {
		return // leaving does that
	}
	for _, cl := range c.claims {
		if (c.stopping || cl.isRevoked()) && time.Since(c.releasedAt) < handOverPatience {
			return
		}
	}
	c.releasedAt = time.Time{}
	signal(c.rejoin)
}

// trimRedrives erases the redriven copies that have been handled. Without the
// right to, they stay, and do no harm.
func (c *committer) trimRedrives(life context.Context, tp topicPartition, from, to int64) {
	if tp.topic == c.sub.Topic || to <= from || c.t.opts.NoDeclare {
		return
	}
	ctx, cancel := context.WithTimeout(life, leaveTimeout)
	defer cancel()
	if err := c.t.cluster.erase(ctx, tp, to); err != nil {
		c.t.opts.Logger.Debug("kafka: handled redrives were not erased", "topic", tp.topic, "error", err)
	}
}
