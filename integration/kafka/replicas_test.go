//go:build chaos

package kafka_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/transports"
)

func TestTopicsCreatedWhileABrokerIsDownHaveThreeReplicas(t *testing.T) {
	cluster := servers.Kafka(t, &servers.Options{Nodes: 3, Config: []string{"default.replication.factor=1", "min.insync.replicas=1"}})
	cluster.Nodes[2].Stop()
	r := newRig(t, "kafka://"+cluster.Nodes[0].Addr, "orders", 3)
	r.await("the broker to be written off", func() bool {
		res, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(t.Context(), r.peer)
		return err == nil && len(res.Brokers) == 2
	})
	r.transport = r.open(r.url, nil) // one that has never seen the third
	r.declare()
	r.publish("a")
	for _, topic := range []string{r.topic.Name, r.sub.DeadLetters(), "sub.orders" + transports.RedriveSuffix} {
		r.awaitTopic(topic, true)
		if replicas, inSync := len(r.describe(topic).Partitions[0].Replicas), r.setting(topic, "min.insync.replicas"); replicas != 3 || inSync != "2" {
			t.Errorf("%s has %d replicas, of which %s must be in sync", topic, replicas, inSync)
		}
	}
}
