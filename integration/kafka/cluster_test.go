//go:build chaos

package kafka_test

import (
	"testing"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

func TestClusterLosesNothingConfirmedWithItsLeader(t *testing.T) {
	cluster := servers.Kafka(t, &servers.Options{Nodes: 3, Config: []string{"default.replication.factor=1", "min.insync.replicas=1"}})
	l := newRig(t, cluster.URL, "orders", 6).startLoad()
	l.awaitProgress()
	if replicas, inSync := len(l.describe("orders").Partitions[0].Replicas), l.setting("orders", "min.insync.replicas"); replicas != 3 || inSync != "2" {
		t.Errorf("the topic has %d replicas, of which %s must be in sync", replicas, inSync)
	}
	leader := func() *servers.Node {
		l.await("every replica to be in sync", func() bool {
			for _, p := range l.describe("orders").Partitions {
				if len(p.ISR) < 3 {
					return false
				}
			}
			return true
		})
		return cluster.Nodes[l.describe("orders").Partitions[0].Leader]
	}

	killed := leader()
	killed.Kill()
	l.awaitProgress()
	l.must(killed.Start(t.Context()))

	frozen := leader()
	frozen.Freeze()
	l.awaitProgress()
	frozen.Thaw()
	l.awaitProgress()
	l.verify()
}
