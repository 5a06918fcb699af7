package fetch

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/records"
)

// fetchFrom reads what a broker answers to a fetch, as sarama encodes it.
func fetchFrom(t *testing.T, offset int64, batches ...*sarama.Records) (offsets []int64, next int64) {
	t.Helper()
	broker := sarama.NewMockBroker(t, 0)
	defer broker.Close()
	broker.Returns(&sarama.FetchResponse{Version: 10, Blocks: map[string]map[int32]*sarama.FetchResponseBlock{
		"orders": {0: {HighWaterMarkOffset: 100, LastStableOffset: 100, RecordsSet: batches}},
	}})
	config := sarama.NewConfig()
	config.ApiVersionsRequest, config.Version = false, sarama.V2_8_0_0
	config.MetricRegistry = conn.NoMetrics{Registry: config.MetricRegistry}
	c, cur := conn.NewCluster(config, nil, slog.Default()), &cursor{at: conn.TopicPartition{Topic: "orders"}, offset: offset}
	defer c.Close()
	res, err := fetch(t.Context(), c, broker.Addr(), 0, fetchPartitionBytes, cur)
	if err != nil {
		t.Fatal(err)
	}
	span, _, err := cur.advance(res)
	r := records.NewReader(span, 1<<20)
	defer r.Close()
	for r.Next() {
		offsets = append(offsets, r.Offset)
	}
	if err != nil || r.Err() != nil {
		t.Fatal(err, r.Err())
	}
	return offsets, cur.offset
}

func TestReaderPassesOnlyWhatTheBrokerShowsToBeEmpty(t *testing.T) {
	batch := func(deltas ...int64) *sarama.Records {
		b := &sarama.RecordBatch{Version: 2, FirstOffset: 10, LastOffsetDelta: 9}
		for _, delta := range deltas {
			b.Records = append(b.Records, &sarama.Record{OffsetDelta: delta})
		}
		return &sarama.Records{RecordBatch: b}
	}
	legacy := &sarama.Records{MsgSet: &sarama.MessageSet{Messages: []*sarama.MessageBlock{
		{Offset: 11, Msg: &sarama.Message{Version: 1}}, {Offset: 14, Msg: &sarama.Message{Version: 1}},
	}}}
	for name, c := range map[string]struct {
		records []*sarama.Records
		want    []int64
		next    int64
	}{
		"no batch":          {nil, nil, 12},
		"an emptied batch":  {[]*sarama.Records{batch()}, nil, 20},
		"a compacted batch": {[]*sarama.Records{batch(0, 2, 5)}, []int64{12, 15}, 20},
		"the legacy format": {[]*sarama.Records{legacy}, []int64{14}, 15},
	} {
		if got, next := fetchFrom(t, 12, c.records...); !slices.Equal(got, c.want) || next != c.next {
			t.Errorf("%s: read %v and reached %d, want %v and %d", name, got, next, c.want, c.next)
		}
	}
}
