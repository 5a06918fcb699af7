// Package telemetry_test holds spans and metrics to OpenTelemetry's messaging
// conventions on real brokers. Names are spelt out, so that a slip in a constant shows.
package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/internal/keyhash"
	"github.com/lanebus/lanebus/outbox/pgxoutbox"
	"github.com/lanebus/lanebus/telemetry"
	"github.com/lanebus/lanebus/transports"
	_ "github.com/lanebus/lanebus/transports/all"
)

const (
	key        = "private-key"
	partitions = 4
	present    = "(any value)"
)

var must = dbtest.Must

// attrs is what a span or a series must have. An empty value forbids the attribute.
type attrs map[string]string

func (a attrs) with(more attrs) attrs {
	all := maps.Clone(a)
	maps.Copy(all, more)
	return all
}

type rig struct {
	*telemetry.Telemetry
	t       *testing.T
	broker  testenv.Broker
	bus     *bus.Bus
	topic   bus.Topic[string]
	spans   *tracetest.SpanRecorder
	metrics *sdkmetric.ManualReader

	sending, processing attrs // on both spans and metrics
	route               attrs // of a message with the key
}

func eachRig(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		t.Parallel()
		r := &rig{t: t, broker: broker, spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
		r.topic = bus.Topic[string]{Name: testenv.Name(t), Key: func(string) string { return key }, Partitions: partitions}
		var err error
		r.Telemetry, err = telemetry.New(&telemetry.Options{
			TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans)),
			MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.metrics)),
		})
		must(t, err)
		r.bus, err = bus.Open(t.Context(), broker.URL, &bus.Options{Middleware: []handler.Middleware{r.Middleware}})
		must(t, err)
		t.Cleanup(func() { must(t, r.bus.Close()) })
		dbtest.Background(t, r.bus.Run)

		u, err := transports.ParseURL(broker.URL)
		must(t, err)
		host, port, err := net.SplitHostPort(u.Addresses(map[bool]int{false: 5672, true: 9092}[broker.Log])[0])
		must(t, err)
		common := attrs{"messaging.system.name": broker.Name, "server.address": host, "server.port": port, "messaging.destination.name": r.topic.Name}
		r.sending = common.with(attrs{"messaging.operation.name": "send", "messaging.operation.type": "send", "messaging.consumer.group.name": ""})
		r.processing = common.with(attrs{
			"messaging.operation.name": "process", "messaging.operation.type": "process",
			"messaging.destination.subscription.name": "reader", "messaging.consumer.group.name": r.onKafka("reader." + r.topic.Name),
		})
		r.route = attrs{"rabbitmq.destination.routing_key": present}
		if broker.Log {
			r.route = attrs{
				"rabbitmq.destination.routing_key": "", "messaging.client.id": present,
				"messaging.destination.partition.id": strconv.Itoa(keyhash.Partition(transports.Murmur2, key, partitions)),
			}
		}
		test(t, r)
	})
}

func (r *rig) onKafka(value string) string {
	if r.broker.Log {
		return value
	}
	return ""
}

// ended waits for n spans of an operation.
func (r *rig) ended(operation string, n int) (spans []sdktrace.ReadOnlySpan) {
	r.t.Helper()
	testenv.Eventually(r.t, operation+" spans", func() error {
		spans = slices.DeleteFunc(r.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.Name() != operation+" "+r.topic.Name })
		if len(spans) != n {
			return fmt.Errorf("%d have ended, want %d", len(spans), n)
		}
		return nil
	})
	return spans
}

func (r *rig) want(what string, have []attribute.KeyValue, want attrs) attrs {
	r.t.Helper()
	var password string
	if u, err := url.Parse(r.broker.URL); err == nil {
		password, _ = u.User.Password()
	}
	got := attrs{}
	for _, attr := range have {
		value := attr.Value.String()
		got[string(attr.Key)] = value
		if strings.Contains(value, key) || len(password) > 8 && strings.Contains(value, password) {
			r.t.Errorf("%s: %s gives away the key or the password", what, attr.Key)
		}
	}
	for name, value := range want {
		if got[name] != value && (value != present || got[name] == "") {
			r.t.Errorf("%s: %s is %q, want %q", what, name, got[name], value)
		}
	}
	return got
}

func (r *rig) wantSpan(span sdktrace.ReadOnlySpan, kind trace.SpanKind, want attrs) attrs {
	r.t.Helper()
	if span.SpanKind() != kind {
		r.t.Errorf("%s is a %v span, want %v", span.Name(), span.SpanKind(), kind)
	}
	return r.want(span.Name(), span.Attributes(), want)
}

// wantMetric checks each series, and the sum of their values or counts.
func (r *rig) wantMetric(name, unit string, total int64, want attrs) {
	r.t.Helper()
	var collected metricdata.ResourceMetrics
	must(r.t, r.metrics.Collect(r.t.Context(), &collected))
	var sum int64
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name != name || m.Unit != unit {
			continue
		}
		want = want.with(attrs{"messaging.message.id": "", "kafka.offset": "", "rabbitmq.destination.routing_key": ""})
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				sum += point.Value
				r.want(name, point.Attributes.ToSlice(), want)
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				sum += int64(point.Count)
				r.want(name, point.Attributes.ToSlice(), want)
			}
		}
	}
	if sum != total {
		r.t.Errorf("%s in %s comes to %d, want %d", name, unit, sum, total)
	}
}

func accept(context.Context, handler.Message[string]) error { return nil }

func TestRetriedMessageIsDescribedAndConsumedOnce(t *testing.T) {
	eachRig(t, func(t *testing.T, r *rig) {
		_, err := r.ObserveBus(r.bus)
		must(t, err)
		results := []error{nil, handler.Unavailable(nil), errors.New("boom"), nil}
		var calls atomic.Int32
		must(t, r.topic.Subscribe(t.Context(), r.bus, "reader", func(context.Context, handler.Message[string]) error {
			return results[calls.Add(1)-1]
		}, nil))
		for _, id := range []string{"first", "second"} {
			must(t, r.topic.PublishMessages(t.Context(), r.Publisher(r.bus), handler.Message[string]{Meta: handler.Meta{ID: id, CorrelationID: "talk"}}))
		}

		message := r.route.with(attrs{"messaging.message.id": "second", "messaging.message.conversation_id": "talk", "messaging.batch.message_count": "", "kafka.message.tombstone": ""})
		sent := r.wantSpan(r.ended("send", 2)[1], trace.SpanKindProducer, r.sending.with(message).with(attrs{"error.type": ""}))
		place := attrs{"kafka.offset": "1", "rabbitmq.message.delivery_tag": ""}
		if !r.broker.Log {
			const routingKey = "rabbitmq.destination.routing_key"
			place = attrs{"kafka.offset": "", "rabbitmq.message.delivery_tag": "2", routingKey: sent[routingKey]}
		}
		attempts := r.ended("process", 4)[1:]
		for i, errorType := range []string{"unavailable", "retry", ""} {
			r.wantSpan(attempts[i], trace.SpanKindConsumer, r.processing.with(message).with(place).with(attrs{"error.type": errorType}))
		}
		r.wantMetric("messaging.client.sent.messages", "{message}", 2, r.sending)
		r.wantMetric("messaging.client.operation.duration", "s", 2, r.sending)
		r.wantMetric("messaging.client.consumed.messages", "{message}", 2, r.processing)
		r.wantMetric("messaging.process.duration", "s", 4, r.processing)
		r.wantMetric("lanebus.subscription.gaps", "{gap}", 0, r.processing.with(attrs{"messaging.operation.name": "", "messaging.operation.type": ""}))
	})
}

func TestBatchCountsEachMessageOnce(t *testing.T) {
	eachRig(t, func(t *testing.T, r *rig) {
		group := r.onKafka(testenv.Name(t))
		var failed atomic.Bool
		done := make(chan string, 3)
		must(t, r.topic.SubscribeBatch(t.Context(), r.bus, "reader", func(_ context.Context, msgs []handler.Message[string]) error {
			if !failed.Swap(true) {
				return handler.BatchError{0: errors.New("boom")} // and the others are held behind it
			}
			for _, m := range msgs {
				done <- m.Data
			}
			return nil
		}, bus.Batch{}, &bus.SubscribeOptions{GroupID: group}))
		must(t, r.topic.Publish(t.Context(), r.Publisher(r.bus), "a", "b", "c"))
		for range cap(done) {
			dbtest.Receive(t, done)
		}
		must(t, r.bus.Close())

		r.wantSpan(r.ended("send", 1)[0], trace.SpanKindProducer, r.sending.with(r.route).with(attrs{"messaging.batch.message_count": "3", "messaging.message.id": ""}))
		processing := r.processing.with(attrs{"messaging.consumer.group.name": group})
		for _, span := range r.spans.Ended() {
			if strings.HasPrefix(span.Name(), "process") {
				r.wantSpan(span, trace.SpanKindConsumer, processing.with(r.route).with(attrs{"messaging.batch.message_count": ""}))
			}
		}
		r.wantMetric("messaging.client.sent.messages", "{message}", 3, r.sending)
		r.wantMetric("messaging.client.consumed.messages", "{message}", 3, processing)
	})
}

func TestBrokerIsNamedThroughAWrapperAndAnOutbox(t *testing.T) {
	eachRig(t, func(t *testing.T, r *rig) {
		must(t, r.topic.Subscribe(t.Context(), r.bus, "reader", accept, nil))
		db := dbtest.New(t, dbtest.Pgx)
		box, err := pgxoutbox.New(t.Context(), db.Pool, nil)
		must(t, err)
		dbtest.Background(t, func(ctx context.Context) error { return box.Relay(ctx, r.bus) })
		db.Await(t, 1, "SELECT count(*) FROM lanebus_outbox_relays")

		must(t, r.topic.Publish(t.Context(), r.Publisher(bus.PublisherFunc(r.bus.Publish)), "wrapped"))
		must(t, pgx.BeginFunc(t.Context(), db.Pool, func(tx pgx.Tx) error {
			return errors.Join(
				r.topic.Publish(t.Context(), r.Publisher(box.Tx(tx)), "now"),
				r.topic.Publish(t.Context(), r.Publisher(box.Tx(tx).After(0)), "scheduled"))
		}))
		for _, span := range r.ended("send", 3) {
			r.wantSpan(span, trace.SpanKindProducer, r.sending)
		}
		r.wantMetric("messaging.client.sent.messages", "{message}", 3, r.sending)
		r.wantMetric("messaging.client.operation.duration", "s", 3, r.sending)
	})
}

func TestTombstoneRedriveAndRefusalAreDescribed(t *testing.T) {
	eachRig(t, func(t *testing.T, r *rig) {
		var failed atomic.Bool
		must(t, r.topic.Subscribe(t.Context(), r.bus, "reader", func(context.Context, handler.Message[string]) error {
			if !failed.Swap(true) {
				return handler.Permanent(nil)
			}
			return nil
		}, &bus.SubscribeOptions{Tombstones: true}))
		must(t, r.topic.PublishMessages(t.Context(), r.Publisher(r.bus), handler.Message[string]{Meta: handler.Meta{Key: key, Tombstone: true}}))
		testenv.Eventually(t, "the redrive", func() error {
			if n, err := admin.Redrive(t.Context(), r.bus, admin.Subscription{Topic: r.topic.Name, Name: "reader"}, nil); err != nil || n == 1 {
				return err
			}
			return errors.New("there is no dead letter")
		})
		if err := r.Publisher(r.bus).Publish(t.Context(), transports.Message{Topic: r.topic.Name, Tombstone: true}); !errors.Is(err, bus.ErrInvalid) {
			t.Fatalf("a tombstone with no key gives %v", err)
		}

		tombstone := attrs{"kafka.message.tombstone": r.onKafka("true")}
		sends, attempts := r.ended("send", 2), r.ended("process", 2)
		r.wantSpan(sends[0], trace.SpanKindProducer, r.sending.with(tombstone))
		r.wantSpan(sends[1], trace.SpanKindProducer, r.sending.with(attrs{"error.type": "refused"}))
		r.wantSpan(attempts[0], trace.SpanKindConsumer, r.processing.with(tombstone).with(attrs{"error.type": "permanent", "kafka.offset": r.onKafka("0")}))
		// Kafka redrives through another topic, whose offsets would mislead.
		r.wantSpan(attempts[1], trace.SpanKindConsumer, r.processing.with(tombstone).with(attrs{"error.type": "", "kafka.offset": ""}))
		r.wantMetric("messaging.client.consumed.messages", "{message}", 2, r.processing)
	})
}
