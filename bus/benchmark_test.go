package bus_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports/memory"
)

// BenchmarkConsume is for profiling the lanes. Comparisons are in integration/bench.
func BenchmarkConsume(b *testing.B) {
	transport := memory.New(&memory.Options{Queue: true})
	node, err := bus.New(transport, nil)
	if err != nil {
		b.Fatal(err)
	}
	topic := bus.Topic[[]byte]{Name: "t"}
	if err := topic.Subscribe(b.Context(), node, "sub", func(context.Context, handler.Message[[]byte]) error { return nil }, nil); err != nil {
		b.Fatal(err)
	}
	batch := make([]handler.Message[[]byte], 1000)
	for i := range batch {
		batch[i] = handler.Message[[]byte]{Meta: handler.Meta{Key: strconv.Itoa(i)}, Data: make([]byte, 256)}
	}
	for left := b.N; left > 0; left -= len(batch) {
		if err := topic.PublishMessages(b.Context(), node, batch[:min(left, len(batch))]...); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportAllocs()
	b.ResetTimer()
	runUntilIdle(b.Context(), node, transport)
}
