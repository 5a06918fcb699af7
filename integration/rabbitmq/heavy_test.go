//go:build chaos

package rabbitmq_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

func largeBody(i int) []byte { return bytes.Repeat([]byte{byte(i), byte(i >> 8)}, 250_000) }

// publishLarge sends n bodies of 500 KB, numbered from 0, over 200 keys.
func publishLarge(t *testing.T, transport *rabbitmq.Transport, topic string, n int) {
	t.Helper()
	msgs := numbered(topic, n)
	for from := 0; from < n; from += 20 {
		batch := append([]transports.Message(nil), msgs[from:min(from+20, n)]...)
		for i := range batch {
			batch[i].Body = largeBody(from + i)
		}
		must(t, transport.Publish(t.Context(), batch))
	}
}

func residentBytes() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}

func TestLargeBodiesBehindASlowHandlerStayOutOfMemory(t *testing.T) {
	const count, limit = 2400, 400 << 20
	url := testenv.RabbitMQ(t)
	observer := connect(t, url, nil)
	sub := declared(t, observer, 8)
	publishLarge(t, observer, sub.Topic, count)
	debug.FreeOSMemory()

	proceed := make(chan struct{})
	var handled atomic.Int64
	var rounds [200]atomic.Int64
	join(t, connect(t, url, nil), bus.Topic[[]byte]{Name: sub.Topic}, func(ctx context.Context, m handler.Message[[]byte]) error {
		select {
		case <-proceed:
		case <-ctx.Done():
			return ctx.Err()
		}
		i, _ := strconv.Atoi(m.ID)
		if rounds[i%200].Add(1) != int64(i/200+1) || !bytes.Equal(m.Data, largeBody(i)) {
			t.Errorf("message %d is out of order, or damaged", i)
		}
		handled.Add(1)
		return nil
	}, nil)

	var peak uint64
	began := time.Now()
	for slow := true; handled.Load() < count && time.Since(began) < patience; time.Sleep(10 * time.Millisecond) {
		peak = max(peak, residentBytes())
		if slow && time.Since(began) > 15*time.Second { // in which the broker sends all that the prefetch allows
			slow = false
			close(proceed)
		}
	}
	t.Logf("the peak is %d MiB", peak>>20)
	if peak > limit || handled.Load() != count {
		t.Errorf("handled %d of %d in %d MiB, want under %d", handled.Load(), count, peak>>20, limit>>20)
	}
}

type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestMessageThatKeepsTheBrokersLogFromShrinkingIsLogged(t *testing.T) {
	url, lines := testenv.RabbitMQ(t), make(logLines, 1000)
	transport, err := rabbitmq.Open(t.Context(), url+"?prefetch=32", &rabbitmq.Options{Logger: slog.New(slog.NewTextHandler(lines, nil))})
	must(t, err)
	t.Cleanup(func() { must(t, transport.Close()) })
	sub := declared(t, transport, 1)
	m := join(t, transport, bus.Topic[[]byte]{Name: sub.Topic}, func(_ context.Context, m handler.Message[[]byte]) error {
		if m.ID == "stuck" {
			return handler.RetryAfter(time.Hour, errors.New("not yet"))
		}
		return nil
	}, nil)
	must(t, transport.Publish(t.Context(), []transports.Message{{Topic: sub.Topic, ID: "stuck", Key: "order-7"}}))
	publishLarge(t, transport, sub.Topic, 400)
	line := next(t, lines)
	for !strings.Contains(line, "its log") {
		line = next(t, lines)
	}
	wantError(t, errors.New(line), nil, "WARN", queueOf(sub, "0"), "key=order-7", "id=stuck")
	must(t, m.Health(t.Context()))
}
