package group

import (
	"cmp"
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/coordinator"
	"github.com/lanebus/lanebus/transports/kafka/internal/topology"
)

const (
	settingMetadataBytes = "offset.metadata.max.bytes"

	// Commits wait for each answer, so the asks are short, few and far apart.
	settingTimeout = 2 * time.Second
	limitAskPause  = 5 * time.Second
	maxLimitAsks   = 5
)

// metadataLimit is how much metadata a session's commits may have.
type metadataLimit struct {
	// change is added to the brokers' default. Only the committer writes it.
	change   atomic.Int64
	heldBack atomic.Pointer[holdUp]
}

// holdUp is a partition whose window would take more than its checkpoint can.
type holdUp struct {
	at         conn.TopicPartition
	unfinished int
}

func (m *metadataLimit) bytes() int { return coordinator.DefaultMetadataBytes + int(m.change.Load()) }
func (m *metadataLimit) set(bytes int) {
	m.change.Store(int64(bytes - coordinator.DefaultMetadataBytes))
}

func (c *committer) mayAskLimit() bool { return c.limitAsks < maxLimitAsks && !c.Declarer.NoDeclare }

// brokerLimit asks the coordinator for its limit. It returns 0 if it was answered
// before, has just asked, or is not told, as that takes a right on the cluster.
func (c *committer) brokerLimit(life context.Context) int {
	if !c.mayAskLimit() || time.Since(c.limitAskedAt) < limitAskPause {
		return 0
	}
	ctx, cancel := context.WithTimeout(life, settingTimeout)
	defer cancel()
	var setting string
	found, err := c.Cluster.FindCoordinator(ctx, c.sub.Group())
	if err == nil {
		setting, err = topology.BrokerSetting(ctx, c.Cluster, found, settingMetadataBytes)
	}
	c.limitAsks, c.limitAskedAt = c.limitAsks+1, time.Now()
	if err == nil || conn.Permanent(err) {
		c.limitAsks = maxLimitAsks
	}
	limit, _ := strconv.Atoi(setting)
	return min(max(limit, 0), coordinator.MaxMetadataBytes)
}

// shrinkMetadata follows a commit that the broker found too large.
func (c *committer) shrinkMetadata(life context.Context) {
	tried := c.metadata.bytes()
	limit := cmp.Or(c.brokerLimit(life), tried)
	if limit >= tried {
		limit = tried / 2
	}
	c.metadata.set(limit)
	c.Cluster.Log.Warn("kafka: the broker's "+settingMetadataBytes+" is too low for a commit, so a hand-over may repeat messages",
		"group", c.sub.Group(), "trying", limit)
}

// answerHoldUp makes room for a partition that the metadata holds back, or says so once.
func (c *committer) answerHoldUp(life context.Context) {
	held := c.metadata.heldBack.Swap(nil)
	if held == nil || c.warnedHoldUp {
		return
	}
	limit := c.brokerLimit(life)
	if c.mayAskLimit() { // no answer yet
		c.metadata.heldBack.CompareAndSwap(nil, held)
		return
	}
	if limit > c.metadata.bytes() {
		c.metadata.set(limit)
		c.metadata.heldBack.Store(nil)
		for _, a := range c.owned() {
			conn.Signal(a.wake)
		}
		return
	}
	c.metadata.set(cmp.Or(limit, c.metadata.bytes()))
	c.warnedHoldUp = true
	if c.sub.MaxWindow > c.sub.Window { // nobody asked for a size: this is just where growth ends
		c.Cluster.Log.Info("kafka: a partition's window has grown as far as a commit can record; its later messages wait for those in it",
			"group", c.sub.Group(), "topic", held.at.Topic, "partition", held.at.Partition, "unfinished", held.unfinished)
		return
	}
	c.Cluster.Log.Warn("kafka: the commit's metadata holds a partition back, as it can record no more unfinished messages; "+
		"look for a slow or failing key, or raise the brokers' "+settingMetadataBytes,
		"group", c.sub.Group(), "topic", held.at.Topic, "partition", held.at.Partition,
		"unfinished", held.unfinished, "window", c.sub.Window, "metadata_bytes", c.metadata.bytes())
}
