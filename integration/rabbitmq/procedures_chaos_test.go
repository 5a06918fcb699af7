//go:build chaos

package rabbitmq_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

// documentedPolicy returns the arguments of the manual's rabbitmqctl command, for a topic of the test's.
func documentedPolicy(t *testing.T, topic string) (args []string) {
	t.Helper()
	manual, err := os.ReadFile("../../docs/rabbitmq.md")
	must(t, err)
	command := regexp.MustCompile(`(?m)^rabbitmqctl (set_policy .*consumer-disconnected-timeout.*)$`).FindSubmatch(manual)
	if command == nil {
		t.Fatal("the manual gives no policy")
	}
	for _, word := range regexp.MustCompile(`'[^']*'|\S+`).FindAllString(string(command[1]), -1) {
		args = append(args, strings.NewReplacer("'", "", "billing", "sub", "orders", topic).Replace(word))
	}
	return args
}

func TestDocumentedPolicyAndParameterMoveTheQueuesOfADeadNode(t *testing.T) {
	const brokersDefault = time.Minute
	cluster := servers.RabbitMQ(t, &servers.Options{Nodes: 3})
	byPolicy, byParameter := newTraffic(t, 4), newClusterTraffic(t, cluster.Nodes[0])
	both := []*traffic{byPolicy, byParameter}
	var survivors []member
	var stops []func()
	for _, tr := range both {
		doomed := tr.join(t, only(cluster.Nodes[0]))
		stops = append(stops, tr.flow(t, only(cluster.Nodes[1])))
		awaitSpread(t, 4, doomed)
		survivor := tr.join(t, only(cluster.Nodes[2]))
		awaitSpread(t, 4, doomed, survivor)
		survivors = append(survivors, survivor)
	}
	if servers.RabbitMQAtLeast(t, only(cluster.Nodes[0]), "4.3") { // earlier versions do not wait, and refuse the policy
		servers.Rabbitmqctl(t, cluster.URL, documentedPolicy(t, byPolicy.topic.Name)...)
	}
	byPolicy.advance(t, 4000)

	cluster.Nodes[0].Kill()
	killed := time.Now()
	for i, way := range []string{"policy", "parameter"} {
		awaitSpread(t, 4, survivors[i])
		took := time.Since(killed)
		t.Logf("with the %s, the survivor had every queue after %v", way, took)
		if took > brokersDefault*3/4 {
			t.Errorf("with the %s, the broker waited %v for the dead node's consumers", way, took)
		}
	}
	for i, tr := range both {
		stops[i]()
		tr.verify(t, checker.Rules{})
	}
}

func TestRestartingTheLeaderRemovesADeadConsumer(t *testing.T) {
	broker := servers.RabbitMQ(t, nil)
	tr := newTraffic(t, 2)
	tr.backlog(t, broker.URL, 8, nil)
	abandon(t, broker.URL, "sub."+tr.topic.Name+":0")
	m := tr.joinSlowly(t, broker.URL, nil, nil)
	if awaitVerdict(t, tr, m) {
		must(t, servers.SaveNewQueues(t.Context(), broker.URL))
		broker.Kill()
		must(t, broker.Start(t.Context()))
	}
	testenv.Eventually(t, "every message", tr.Pending)
	awaitHealth(t, m, "")
	tr.verify(t, checker.Rules{})
}
