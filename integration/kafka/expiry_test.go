//go:build chaos

package kafka_test

import (
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/servers"
)

// The broker's clock is the input here, so the test sleeps.
func TestOffsetsOfQuietPartitionsOutliveTheirRetention(t *testing.T) {
	t.Parallel()
	broker := servers.Kafka(t, &servers.Options{Config: []string{"offsets.retention.minutes=1", "offsets.retention.check.interval.ms=500"}})

	// Another topic's member keeps the group alive.
	sharing, other := newRig(t, broker.URL, "sharing", 1), newRig(t, broker.URL, "other", 1)
	sharing.sub.GroupID = "shared"
	inGroup := joining{opts: bus.SubscribeOptions{GroupID: "shared"}}
	other.join(inGroup)
	sharing.publish("old")
	first := sharing.join(inGroup)
	first.expect("old")

	// A member that drains one partition has given up the other, and its redrives,
	// which with declare=false are not erased.
	draining, finish := newRig(t, broker.URL, "draining", 2), make(chan struct{})
	draining.declare()
	draining.write("draining", "old")
	draining.write(draining.redriveTopic(), "redriven")
	slow := draining.join(joining{url: broker.URL + "?declare=false", handle: holding(finish, "slow")})
	slow.expect("old", "redriven")

	time.Sleep(65 * time.Second)
	draining.produce(&kgo.Record{Partition: 1, Value: []byte("slow"), Headers: []kgo.RecordHeader{{Key: "_watermill_message_uuid", Value: []byte("slow")}}})
	draining.await("the slow message", func() bool { return slow.stats().InFlight == 1 })
	first.stop()
	var stopping sync.WaitGroup
	stopping.Go(func() { _ = slow.Close() })
	time.Sleep(4 * time.Second)
	close(finish)
	stopping.Wait()

	sharing.join(inGroup).ends("sharing", 0)
	draining.join(joining{}).ends("draining", 0)
}
