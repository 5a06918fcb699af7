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

	// settingTimeout is short, because commits wait for it.
	settingTimeout = 2 * time.Second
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

// brokerLimit asks the coordinator for its limit, once. It returns 0 if it has asked
// before or is not told, as that takes a right on the cluster.
func (c *committer) brokerLimit(life context.Context) int {
	if c.askedLimit || c.Declarer.NoDeclare {
		return 0
	}
	c.askedLimit = true
	ctx, cancel := context.WithTimeout(life, settingTimeout)
	defer cancel()
	found, err := c.Cluster.FindCoordinator(ctx, c.sub.Group())
	if err != nil {
		return 0
	}
	limit, _ := strconv.Atoi(topology.BrokerSetting(ctx, c.Cluster, found, settingMetadataBytes))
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
