package group

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/coordinator"
)

const (
	// Under protocolCooperative, members keep what they own through a rebalance.
	protocolCooperative = "lanebus-cooperative-1"

	// leaderEntry is an entry without partitions by which a leader shows, in an
	// assignment, that it has read the member's user data. User data in an assignment
	// would make the broker refuse KIP-848 members.
	leaderEntry = "lanebus-leader"

	leaveTimeout = 2 * time.Second
)

// protocols are in the order of preference. The others are those of other clients,
// whose leaders may move a partition without asking: "range" is the default of
// sarama, Watermill, Java and librdkafka, and "cooperative-sticky" that of franz-go.
var protocols = [...]string{protocolCooperative, "range", "roundrobin", "cooperative-sticky", "sticky"}

// carriesData is false where another client's leader would read user data as its own.
func carriesData(protocol string) bool { return !strings.HasSuffix(protocol, "sticky") }

// leaderKind is who made an assignment. It is known only under another client's
// protocol, or to a member that has asked for partitions.
type leaderKind int

const (
	leaderCurrent leaderKind = iota
	leaderOlder              // a Lanebus that does not read user data
	leaderForeign            // another client, or the broker
)

// membership speaks the group protocol for one member.
type membership struct {
	cluster *conn.Cluster
	group   string
	timeout time.Duration // of the session
	data    memberData    // for the next join

	mu   sync.Mutex
	self coordinator.Identity
}

// rebalanceResult is the outcome of a rebalance.
type rebalanceResult struct {
	partitions []conn.TopicPartition
	leaderID   string // "" if the broker assigns (KIP-848)
	leader     leaderKind
	eager      bool           // they must be given up before the next one
	sizes      map[string]int // of the topics, if this member did the assigning
	granted    time.Time      // no later than the coordinator last heard of the member
}

func newMembership(co *Consumer, group string) *membership {
	return &membership{cluster: co.Cluster, group: group, timeout: co.SessionTimeout, self: coordinator.NonMember}
}

func (m *membership) identity() coordinator.Identity {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.self
}

func (m *membership) become(self coordinator.Identity) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.self = self
}

// rebalance joins the group's next generation, as a reader of topics that still
// holds owned.
func (m *membership) rebalance(ctx context.Context, topics []string, owned []conn.TopicPartition) (rebalanceResult, error) {
	var result rebalanceResult
	err := m.cluster.WithCoordinator(ctx, m.group, func(addr string) error {
		joined, err := m.join(ctx, addr, topics, owned)
		if errors.Is(err, sarama.ErrMemberIdRequired) {
			joined, err = m.join(ctx, addr, topics, owned)
		}
		if err == nil {
			result, err = m.sync(ctx, addr, joined)
		}
		return err
	})
	switch {
	case err == nil:
		return result, nil
	case errors.Is(err, sarama.ErrInvalidSessionTimeout):
		return result, fmt.Errorf("join group %q with a session timeout of %v: %w", m.group, m.timeout, err)
	default:
		return result, fmt.Errorf("join group %q: %w", m.group, err)
	}
}

// rebalanceTimeout is how long the coordinator waits for a member to join again.
// Draining needs none of it, since a member joins with what it is still draining.
func (m *membership) rebalanceTimeout() time.Duration { return 2 * m.timeout }

func (m *membership) join(ctx context.Context, addr string, topics []string, owned []conn.TopicPartition) (*sarama.JoinGroupResponse, error) {
	self := m.identity()
	// The generation makes each join differ from the last, so it starts a rebalance.
	meta := &sarama.ConsumerGroupMemberMetadata{Version: 2, Topics: append([]string{}, topics...), GenerationID: self.Generation}
	for _, topic := range conn.TopicsOf(owned) {
		entry := &sarama.OwnedPartition{Topic: topic}
		for _, tp := range owned {
			if tp.Topic == topic {
				entry.Partitions = append(entry.Partitions, tp.Partition)
			}
		}
		meta.OwnedPartitions = append(meta.OwnedPartitions, entry)
	}
	req := sarama.NewJoinGroupRequest(m.cluster.Config.Version)
	req.Version = min(req.Version, 4)
	req.GroupId, req.MemberId, req.ProtocolType = m.group, self.Member, "consumer"
	req.SessionTimeout, req.RebalanceTimeout = int32(m.timeout.Milliseconds()), int32(m.rebalanceTimeout().Milliseconds())
	for _, protocol := range protocols {
		if meta.UserData = m.data.encode(); !carriesData(protocol) {
			meta.UserData = nil
		}
		if err := req.AddGroupProtocolMetadata(protocol, meta); err != nil {
			return nil, err
		}
	}
	res, err := conn.SendWithin(ctx, m.rebalanceTimeout()+conn.RequestTimeout, m.cluster, addr, (*sarama.Broker).JoinGroup, req)
	if err != nil {
		return nil, err
	}
	switch res.Err {
	case sarama.ErrNoError:
		m.become(coordinator.Identity{Member: res.MemberId, Generation: res.GenerationId})
	case sarama.ErrMemberIdRequired:
		m.become(coordinator.Identity{Member: res.MemberId, Generation: self.Generation})
	}
	return res, conn.CodeError(res.Err)
}

func (m *membership) sync(ctx context.Context, addr string, joined *sarama.JoinGroupResponse) (rebalanceResult, error) {
	result := rebalanceResult{eager: joined.GroupProtocol != protocolCooperative, leaderID: joined.LeaderId, leader: leaderOlder}
	if result.eager || joined.LeaderId == "" {
		result.leader = leaderForeign
	}
	req := &sarama.SyncGroupRequest{Version: 2, GroupId: m.group, MemberId: joined.MemberId, GenerationId: joined.GenerationId}
	if joined.LeaderId == joined.MemberId {
		members, err := joined.GetMembers()
		if err == nil {
			result.sizes, err = m.topicSizes(ctx, members)
		}
		if err != nil {
			return result, err
		}
		for id, topics := range lead(joined.GroupProtocol, members, result.sizes) {
			if err := req.AddGroupAssignmentMember(id, &sarama.ConsumerGroupMemberAssignment{Topics: topics}); err != nil {
				return result, err
			}
		}
	}
	result.granted = time.Now()
	res, err := conn.SendWithin(ctx, m.rebalanceTimeout()+conn.RequestTimeout, m.cluster, addr, (*sarama.Broker).SyncGroup, req)
	if err == nil {
		err = conn.CodeError(res.Err)
	}
	if err != nil || len(res.MemberAssignment) == 0 {
		return result, err
	}
	err = result.read(res)
	return result, err
}

func (a *rebalanceResult) read(res *sarama.SyncGroupResponse) error {
	given, err := res.GetMemberAssignment()
	if err != nil {
		return err
	}
	if _, answered := given.Topics[leaderEntry]; answered {
		a.leader = leaderCurrent
	}
	for topic, partitions := range given.Topics {
		for _, partition := range partitions {
			a.partitions = append(a.partitions, conn.TopicPartition{Topic: topic, Partition: partition})
		}
	}
	slices.SortFunc(a.partitions, conn.TopicPartition.Compare)
	return nil
}

// topicSizes counts the partitions of every topic that some member reads.
func (m *membership) topicSizes(ctx context.Context, members map[string]sarama.ConsumerGroupMemberMetadata) (map[string]int, error) {
	sizes := map[string]int{}
	for _, member := range members {
		for _, topic := range member.Topics {
			sizes[topic] = 0
		}
	}
	layouts, err := m.cluster.Describe(ctx, slices.Collect(maps.Keys(sizes))...)
	for _, l := range layouts {
		sizes[l.Name] = len(l.Leaders)
	}
	return sizes, err
}

func (m *membership) heartbeat(ctx context.Context, as coordinator.Identity) error {
	// A dead connection must leave time to try another before the session ends.
	ctx, cancel := context.WithTimeoutCause(ctx, m.timeout/2, conn.ErrNoAnswer)
	defer cancel()
	return conn.AskCoordinator(ctx, m.cluster, m.group, (*sarama.Broker).Heartbeat,
		&sarama.HeartbeatRequest{Version: 2, GroupId: m.group, MemberId: as.Member, GenerationId: as.Generation},
		func(res *sarama.HeartbeatResponse) error { return conn.CodeError(res.Err) })
}

// leave spares the others the wait for this member's session to time out, which
// is all that happens if it fails.
func (m *membership) leave(ctx context.Context) {
	member := m.identity().Member
	if member == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_ = conn.RetryErr(ctx, func() error {
		return conn.AskCoordinator(ctx, m.cluster, m.group, (*sarama.Broker).LeaveGroup, &sarama.LeaveGroupRequest{Version: 2, GroupId: m.group, MemberId: member},
			func(res *sarama.LeaveGroupResponse) error { return conn.CodeError(res.Err) })
	})
}
