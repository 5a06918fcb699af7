//go:build chaos

package rabbitmq_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/transports"
)

// unmake leaves queues as a broker does that dies between recording a quorum queue and starting its replicas.
func unmake(t *testing.T, cluster *servers.RabbitMQCluster, queues ...string) {
	t.Helper()
	onEachReplica := func(erlang string) {
		servers.Rabbitmqctl(t, cluster.URL, "eval", fmt.Sprintf(
			`[%s || Q <- ['%%2F_%s'], N <- rabbit_nodes:list_members()].`, erlang, strings.Join(queues, "', '%2F_")))
	}
	onEachReplica("ok = ra:force_delete_server(quorum_queues, {Q, N})")
	cluster.Kill()
	must(t, cluster.Start(t.Context()))
	onEachReplica("#{state := follower, term := 0} = ra:key_metrics({Q, N})")
}

func TestQueuesThatADyingBrokerLeftWithNoLeader(t *testing.T) {
	cluster := servers.RabbitMQ(t, &servers.Options{Nodes: 3})
	resized, fresh := newTraffic(t, 2), newTraffic(t, 2)
	resized.backlog(t, cluster.URL, 0, nil)
	fresh.backlog(t, cluster.URL, 0, nil)
	to := transports.Size{Partitions: 3}
	resizeUntil(t, connect(t, cluster.URL, nil), resized.subscription(), to, at("creating the detour"))
	unmake(t, cluster, queueOf(resized.subscription(), "r1.2"), queueOf(resized.subscription(), "seat.3"), queueOf(fresh.subscription(), "1"))

	t.Run("a resize makes them again", func(t *testing.T) {
		m := resized.join(t, cluster.URL)
		stop := resized.trickle(t, only(cluster.Nodes[0]))
		resizeUntil(t, connect(t, cluster.URL, nil), resized.subscription(), to, func(string) bool { return false })
		awaitSpread(t, 3, m)
		resized.advance(t, 100)
		stop()
		resized.verify(t, checker.Rules{Clean: true})
		wantWhole(t, m)
	})

	t.Run("the manual's command starts an election", func(t *testing.T) {
		manual, err := os.ReadFile("../../docs/rabbitmq.md")
		must(t, err)
		command := regexp.MustCompile(`(?m)^rabbitmqctl eval "(.*trigger_election.*)"$`).FindSubmatch(manual)
		if command == nil {
			t.Fatal("the manual gives no command")
		}
		m := fresh.join(t, cluster.URL)
		stop := fresh.trickle(t, only(cluster.Nodes[0]))
		servers.Rabbitmqctl(t, cluster.URL, "eval", strings.Replace(string(command[1]), "billing.orders:3", queueOf(fresh.subscription(), "1"), 1))
		awaitSpread(t, 2, m)
		fresh.advance(t, 100)
		stop()
		fresh.verify(t, checker.Rules{Clean: true})
		wantWhole(t, m)
	})
}
