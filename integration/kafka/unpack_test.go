package kafka_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/transports"
)

// oversized leaves a record past the default limit between two others in
// partition 0, and one more in partition 1.
func oversized(t *testing.T) *rig {
	r := shared(t, 2)
	r.declare()
	r.write(r.topic.Name, "before")
	writer := r.client(kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(64<<20))
	r.must(writer.ProduceSync(t.Context(), &kgo.Record{Topic: r.topic.Name, Value: make([]byte, 33<<20)}).FirstErr())
	r.produce(&kgo.Record{Value: []byte("after")}, &kgo.Record{Partition: 1, Value: []byte("beside")})
	return r
}

func TestRecordPastTheLimitStopsItsPartitionUntilTheLimitIsRaised(t *testing.T) {
	r := oversized(t)
	first := r.join(joining{})
	first.expect("before", "beside")
	first.awaitHealth("max_unpacked_bytes")
	r.wantError(first.Health(t.Context()), nil, "partition 0", "offset 1")
	r.awaitWaiting(2)
	first.stop()
	err := r.transport.Tail(t.Context(), r.topic.Name, transports.Target{Start: transports.Earliest}, func() {}, func(transports.Delivery) error { return nil })
	r.wantError(err, transports.ErrInvalid, "max_unpacked_bytes")

	second := r.join(joining{url: r.url + "?max_unpacked_bytes=40000000"})
	r.awaitWaiting(0)
	if got := second.bodies(); len(got) != 2 || len(got[0]) != 33<<20 {
		t.Errorf("handled %d, want the large record and the next", len(got))
	}
}

func TestRecordPastTheLimitIsPassedOnceItIsDeleted(t *testing.T) {
	r := oversized(t)
	m := r.join(joining{})
	r.await("a fault, or the record", func() bool {
		return m.Health(t.Context()) != nil && len(m.bodies()) == 2 || slices.Contains(m.bodies(), "after")
	})
	res, err := (&kmsg.DeleteRecordsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: r.topic.Name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 2}}},
	}}).RequestWith(t.Context(), r.peer)
	r.must(err)
	r.must(kerr.ErrorForCode(res.Topics[0].Partitions[0].ErrorCode))
	r.awaitWaiting(0)
	m.awaitHealth("")
	if stats := m.stats(); len(m.bodies()) != 3 || stats.Gaps != 1 || stats.Missed != 1 {
		t.Errorf("%d handled, %d gaps and %d missed, want 3, 1 and 1", len(m.bodies()), stats.Gaps, stats.Missed)
	}
}
