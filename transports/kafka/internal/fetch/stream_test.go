package fetch

import (
	"bytes"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/records"
)

// backlog is a fetcher whose streams the test fills.
type backlog struct {
	*Fetcher
	broker *sarama.MockBroker
}

func messageAt(round, i int) transports.Message {
	return transports.Message{ID: fmt.Sprintf("%d-%034d", round, i), Key: fmt.Sprint("key-", i%125), Body: bytes.Repeat(fmt.Appendf(nil, "%d-%06d", round, i), 32)}
}

func newBacklog(t testing.TB) backlog {
	config := sarama.NewConfig()
	config.ApiVersionsRequest, config.Version = false, sarama.V2_8_0_0
	config.MetricRegistry = conn.NoMetrics{Registry: config.MetricRegistry}
	source := &Source{Cluster: conn.NewCluster(config, nil, slog.Default()), MaxUnpacked: 1 << 20}
	b := backlog{source.NewFetcher(t.Context(), func(error) {}), sarama.NewMockBroker(t, 0)}
	t.Cleanup(func() { source.Cluster.Close(); b.broker.Close() })
	return b
}

// span fetches count records, as Lanebus writes them.
func (b backlog) span(t testing.TB, round, count int) records.Span {
	batch := &sarama.RecordBatch{Version: 2, LastOffsetDelta: int32(count - 1), FirstTimestamp: time.Now()}
	for i := range count {
		m := messageAt(round, i)
		batch.Records = append(batch.Records, &sarama.Record{OffsetDelta: int64(i), Key: []byte(m.Key), Value: m.Body,
			Headers: []*sarama.RecordHeader{{Key: []byte(transports.HeaderID), Value: []byte(m.ID)}}})
	}
	b.broker.Returns(&sarama.FetchResponse{Version: 10, Blocks: map[string]map[int32]*sarama.FetchResponseBlock{
		"orders": {0: {RecordsSet: []*sarama.Records{{RecordBatch: batch}}}},
	}})
	cur := &cursor{at: conn.TopicPartition{Topic: "orders"}}
	res, err := fetch(t.Context(), b.Cluster, b.broker.Addr(), 0, fetchPartitionBytes, cur)
	if err != nil {
		t.Fatal(err)
	}
	span, _, err := cur.advance(res)
	if err != nil {
		t.Fatal(err)
	}
	return span
}

func newOrdersStream() *Stream {
	return NewStream("orders", sarama.Uuid{}, conn.TopicPartition{Topic: "orders"}, 0, conn.Position{}, make(chan struct{}, 1))
}

func TestKeptMessagesOutliveTheBuffersThatTheyCameIn(t *testing.T) {
	const rounds, count = 8, 300
	b, st := newBacklog(t), newOrdersStream()
	var kept []transports.Delivery
	for round := range rounds {
		st.push(completedFetch{span: b.span(t, round, count)})
		for c, more := b.Next(st); more; c, more = b.Next(st) {
			kept = append(kept, c.Deliveries...)
			clear(c.Deliveries)
			c.Recycle()
		}
	}
	if len(kept) != rounds*count {
		t.Fatalf("%d messages came", len(kept))
	}
	for i, d := range kept {
		_ = append(d.Body, "spills into no neighbour"...)
		if want := messageAt(i/count, i%count); d.ID != want.ID || d.Key != want.Key || !bytes.Equal(d.Body, want.Body) || d.Headers != nil || d.Original != nil {
			t.Fatalf("message %d is now %+v", i, d)
		}
	}
}

func TestAFetchIsSmallOnlyWhileASlowConsumerHasMoreToRead(t *testing.T) {
	const full, small = fetchPartitionBytes, fetchPartitionBytes / 4
	b := newBacklog(t)
	var spans []records.Span
	for round := range 4 {
		spans = append(spans, b.span(t, round, 2*chunkDeliveries))
	}
	synctest.Test(t, func(t *testing.T) {
		st := newOrdersStream()
		want := func(when string, size int32, paused bool) {
			st.cursor.sparing = st.wellAhead()
			if got := st.cursor.ask(full); got != size || st.full(full) != paused {
				t.Errorf("%s, it asks for %d bytes and full is %v; want %d and %v", when, got, st.full(full), size, paused)
			}
		}
		readOne := func(pause time.Duration) {
			for before := len(st.completed); len(st.completed) == before; time.Sleep(pause) {
				b.Next(st)
			}
		}
		want("at the start", full, false)
		for _, span := range spans {
			st.push(completedFetch{span: span})
		}
		want("before any is read", small, true)
		readOne(time.Millisecond)
		want("after a quick read", full, false)
		readOne(time.Second)
		want("after a slow read", small, true)
		readOne(time.Second)
		want("with one left", small, false)
		st.cursor.nextBatch = 2 * small
		want("before a large batch", 2*small, false)
		readOne(time.Second)
		want("with none left", full, false)
	})
}

func BenchmarkNext(b *testing.B) {
	const count = 3500 // a span too large to be recycled
	f, st := newBacklog(b), newOrdersStream()
	span, ballast := f.span(b, 0, count), make([]byte, 16<<20)
	b.ReportAllocs()
	for b.Loop() {
		st.push(completedFetch{span: span})
		for c, more := f.Next(st); more; c, more = f.Next(st) {
			clear(c.Deliveries)
			c.Recycle()
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/msg")
	clear(ballast)
}
