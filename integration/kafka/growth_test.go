package kafka_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/transports"
)

// manualsWait is how long docs/kafka.md says to wait after adding partitions.
const manualsWait = 5 * time.Second

func (r *rig) growTo(partitions int32) {
	r.Helper()
	res, err := (&kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: r.topic.Name, Count: partitions}}}).
		RequestWith(r.Context(), r.peer)
	r.must(err)
	r.must(kerr.ErrorForCode(res.Topics[0].ErrorCode))
	r.await("the partitions", func() bool { return len(r.describe(r.topic.Name).Partitions) == int(partitions) })
}

// wantOnePartitionEach looks at the n records whose value is not "before".
func (r *rig) wantOnePartitionEach(n int) {
	r.Helper()
	later := func(all []*kgo.Record) []*kgo.Record {
		return slices.DeleteFunc(slices.Clone(all), func(record *kgo.Record) bool { return string(record.Value) == "before" })
	}
	places := map[string]int32{}
	for _, record := range later(r.records(r.topic.Name, func(all []*kgo.Record) bool { return len(later(all)) >= n })) {
		if first, seen := places[string(record.Key)]; seen && first != record.Partition {
			r.Fatalf("key %s is in partitions %d and %d", record.Key, first, record.Partition)
		}
		places[string(record.Key)] = record.Partition
	}
}

func TestIdlePublisherPutsEachKeyInOnePartitionAfterGrowth(t *testing.T) {
	r := shared(t, 0)
	r.createTopic(r.topic.Name, 2)
	r.publish("before")
	r.growTo(7)
	time.Sleep(manualsWait)
	keys := numbered("k", 20)
	r.publish(keys...)
	r.publish(keys...)
	r.must(r.open(r.url, nil).Publish(t.Context(), r.messages(keys...)))
	r.wantOnePartitionEach(60)
}

func TestOnePublishUsesOnePartitionCount(t *testing.T) {
	r := shared(t, 0)
	r.createTopic(r.topic.Name, 2)
	r.publish("before")
	r.growTo(7)
	// Checking a second declaration in mid-call shows the transport the new partitions.
	keys := numbered("k", 20)
	second := r.messages(keys...)
	for i := range second {
		second[i].Config = &transports.TopicConfig{Partitions: 7}
	}
	r.must(r.transport.Publish(t.Context(), append(r.messages(keys...), second...)))
	r.wantOnePartitionEach(40)
}

func TestBrokerThatLagsDoesNotShrinkATopic(t *testing.T) {
	r := shared(t, 0)
	r.createTopic(r.topic.Name, 7)
	link := proxy.New(t, r.url)
	r.transport = r.open(link.URL, nil)
	old, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &r.topic.Name}}}).RequestWith(t.Context(), r.peer)
	r.must(err)
	old.Topics[0].Partitions = slices.DeleteFunc(old.Topics[0].Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition >= 2 })
	keys := numbered("k", 20)
	r.publish(keys...)
	var asked atomic.Bool
	link.Enforce(proxy.KafkaPolicy{Answer: func(request kmsg.Request) kmsg.Response {
		if _, ok := request.(*kmsg.MetadataRequest); ok && !asked.Swap(true) {
			return old
		}
		return nil
	}})
	r.must(r.transport.DeclareTopic(t.Context(), r.topic.Name, r.sub.Config))
	r.publish(keys...)
	r.wantOnePartitionEach(40)
}
