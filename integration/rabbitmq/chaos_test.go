//go:build chaos

package rabbitmq_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

func leaderOf(t *testing.T, cluster *servers.RabbitMQCluster, queue string) *servers.Node {
	t.Helper()
	listed := servers.Rabbitmqctl(t, cluster.URL, "list_queues", "name", "leader")
	for line := range strings.Lines(listed) {
		if fields := strings.Fields(line); len(fields) == 2 && fields[0] == queue {
			if i := slices.IndexFunc(cluster.Nodes, func(n *servers.Node) bool { return n.Name == fields[1] }); i >= 0 {
				return cluster.Nodes[i]
			}
		}
	}
	t.Fatalf("%s has no leader in:\n%s", queue, listed)
	return nil
}

// startingAt lists the cluster's hosts from node i on, so that a client begins there.
func startingAt(cluster *servers.RabbitMQCluster, i int) string {
	var hosts []string
	for _, node := range slices.Concat(cluster.Nodes[i:], cluster.Nodes[:i]) {
		hosts = append(hosts, node.Addr)
	}
	return "amqp://" + servers.User + ":" + servers.Password + "@" + strings.Join(hosts, ",")
}

func only(node *servers.Node) string {
	return "amqp://" + servers.User + ":" + servers.Password + "@" + node.Addr
}

// newClusterTraffic has queues that the node leads, and that do not wait a minute for a dead node on 4.3.
func newClusterTraffic(t *testing.T, leader *servers.Node) *traffic {
	t.Helper()
	tr := newTraffic(t, 4)
	transport := connect(t, only(leader)+quickTakeOver, nil)
	must(t, transport.Declare(t.Context(), transports.Subscription{Topic: tr.topic.Name, Name: "sub", Config: transports.TopicConfig{Partitions: 4}}))
	must(t, transport.Close())
	return tr
}

func TestKillingTheLeaderLosesNothingAndKeepsOrder(t *testing.T) {
	cluster := servers.RabbitMQ(t, &servers.Options{Nodes: 3})
	tr := newClusterTraffic(t, cluster.Nodes[0])
	members := []member{tr.join(t, startingAt(cluster, 0)), tr.join(t, startingAt(cluster, 1)), tr.join(t, startingAt(cluster, 2))}
	stop := tr.flow(t, startingAt(cluster, 1))
	tr.advance(t, 4000)
	for range 2 {
		awaitSpread(t, 4, members...)
		leader := leaderOf(t, cluster, "sub."+tr.topic.Name+":0")
		leader.Kill()
		for _, m := range members {
			awaitHealth(t, m, "")
		}
		awaitSpread(t, 4, members...)
		tr.advance(t, 4000)
		stop()
		testenv.Eventually(t, "every queue to drain with a node down", tr.Pending)
		stop = tr.flow(t, startingAt(cluster, 1))
		must(t, leader.Start(t.Context()))
		tr.advance(t, 2000)
	}
	awaitSpread(t, 4, members...)
	stop()
	tr.verify(t, checker.Rules{})
}

func TestMemberSlotsOnADeadNodePassToOtherMembers(t *testing.T) {
	cluster := servers.RabbitMQ(t, &servers.Options{Nodes: 3})
	tr := newClusterTraffic(t, cluster.Nodes[0])
	stop := tr.flow(t, startingAt(cluster, 1))
	var members []member
	// The second knows no other node, so it never comes back.
	for _, url := range []string{startingAt(cluster, 0), only(cluster.Nodes[0]), startingAt(cluster, 0), startingAt(cluster, 2)} {
		members = append(members, tr.join(t, url))
		awaitSpread(t, 4, members...)
	}
	cluster.Nodes[0].Kill()
	tr.advance(t, 2000)
	awaitSpread(t, 4, members[0], members[2], members[3])
	must(t, cluster.Nodes[0].Start(t.Context()))
	awaitSpread(t, 4, members...)
	stop()
	tr.verify(t, checker.Rules{})
}

func TestAMemberThatWasCutOffDoesNotShareASlotForEver(t *testing.T) {
	cluster := servers.RabbitMQ(t, &servers.Options{Nodes: 3})
	tr := newClusterTraffic(t, cluster.Nodes[1]) // that node stays up
	stop := tr.flow(t, only(cluster.Nodes[1]))
	cutOff := tr.join(t, only(cluster.Nodes[0])+"?heartbeat=600") // so that its connection outlasts the freeze
	awaitSpread(t, 4, cutOff)
	other := tr.join(t, only(cluster.Nodes[1]))
	awaitSpread(t, 4, cutOff, other)

	ch := rawChannel(t, only(cluster.Nodes[1]))
	awaitSlots := func(want ...int) {
		t.Helper()
		testenv.Eventually(t, "the member slots", func() error {
			var got []int
			for slot := range want {
				q, err := ch.QueueDeclarePassive("sub."+tr.topic.Name+":seat."+strconv.Itoa(slot), true, false, false, false, nil)
				must(t, err)
				got = append(got, q.Consumers)
			}
			return unless(slices.Equal(got, want), "they have %v consumers, want %v", got, want)
		})
	}
	tr.advance(t, 4000) // a request of the hand-over that met the freeze would time the connection out
	cluster.Nodes[0].Freeze()
	awaitSlots(2, 0)
	if len(cutOff.Stats()[0].Partitions) == 0 {
		t.Fatal("the member has lost its connection, so it will not return to its slot")
	}
	cluster.Nodes[0].Thaw()
	awaitSlots(1, 1)
	awaitSpread(t, 4, cutOff, other)
	tr.advance(t, 2000)
	stop()
	tr.verify(t, checker.Rules{})
}

func TestListingMoreLettersThanOneConsumerCanHold(t *testing.T) {
	transport := connect(t, testenv.RabbitMQ(t), nil)
	sub := declared(t, transport, 1)
	letters := bury(t, transport, sub, 70_000)
	for range 3 {
		wantIDs(t, list(t, transport, sub), letters)
	}
	must(t, transport.WalkDeadLetters(t.Context(), sub, always(transports.Purge)))
	wantIDs(t, list(t, transport, sub), nil)
}
