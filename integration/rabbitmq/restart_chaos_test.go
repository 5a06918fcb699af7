//go:build chaos

package rabbitmq_test

import (
	"testing"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

func TestNodesThatStopOrDieAreNoGap(t *testing.T) {
	cluster := servers.RabbitMQ(t, &servers.Options{Nodes: 3})
	s := newScene(t, only(cluster.Nodes[2]), 1)
	pinned, _ := s.start(only(cluster.Nodes[0])) // it asks its node as soon as that is back
	roaming, _ := s.start(startingAt(cluster, 0))
	for _, end := range []func(){cluster.Nodes[0].Kill, cluster.Nodes[0].Stop} {
		end()
		awaitHealth(t, pinned, "not consuming")
		awaitHealth(t, roaming, "")
		must(t, cluster.Nodes[0].Start(t.Context()))
		awaitHealth(t, pinned, "")
	}
	wantGaps(t, pinned, 0)
	wantGaps(t, roaming, 0)

	// And they are still watching.
	pinned.stop()
	s.deleteExchange(s.name("keys"))
	awaitGap(t, roaming)
}
