package telemetry

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/transports"
)

// Publisher gives each call to next a "send" span, writes that span's context
// into the messages' headers, and counts them. Wrap a bus, or an outbox's Tx:
// there the span covers the insert, and the stored row carries the context.
func (t *Telemetry) Publisher(next bus.Publisher) bus.Publisher {
	return bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
		if len(msgs) == 0 {
			return next.Publish(ctx)
		}
		name, attrs := "send", t.sendAttributes()
		if !slices.ContainsFunc(msgs, func(m transports.Message) bool { return m.Topic != msgs[0].Topic }) {
			topic := topicLabel(msgs[0].Topic)
			name, attrs = "send "+topic, append(attrs, semconv.MessagingDestinationName(topic))
		}
		ctx, span := t.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindProducer),
			trace.WithAttributes(attrs...), trace.WithAttributes(describeBatch(msgs)...))
		began, err := time.Now(), errAborted
		defer func() {
			if worst := t.countSent(ctx, msgs, err); err != nil {
				attrs = append(attrs, semconv.ErrorTypeKey.String(fateLabel(worst)))
				fail(span, fateLabel(worst), err)
			}
			t.sendDuration.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(attrs...))
			span.End()
		}()
		err = next.Publish(ctx, t.inject(ctx, msgs)...)
		return err
	})
}

func (t *Telemetry) sendAttributes() []attribute.KeyValue {
	return []attribute.KeyValue{t.system, semconv.MessagingOperationName("send"), semconv.MessagingOperationTypeSend}
}

func describeBatch(msgs []transports.Message) []attribute.KeyValue {
	if len(msgs) > 1 {
		return []attribute.KeyValue{semconv.MessagingBatchMessageCount(len(msgs))}
	}
	return withText([]attribute.KeyValue{semconv.MessagingMessageBodySize(len(msgs[0].Body))}, semconv.MessagingMessageIDKey, msgs[0].ID)
}

// inject returns copies, since the messages and their headers are the caller's.
func (t *Telemetry) inject(ctx context.Context, msgs []transports.Message) []transports.Message {
	carried := propagation.MapCarrier{}
	if t.propagator.Inject(ctx, carried); len(carried) == 0 {
		return msgs
	}
	msgs = slices.Clone(msgs)
	for i := range msgs {
		if len(msgs[i].Headers) == 0 {
			msgs[i].Headers = carried
			continue
		}
		headers := maps.Clone(msgs[i].Headers)
		if carried["traceparent"] != "" {
			// Forwarded headers may hold the state of the parent that we replace.
			delete(headers, "tracestate")
		}
		maps.Copy(headers, carried)
		msgs[i].Headers = headers
	}
	return msgs
}

// countSent counts the messages by topic and fate, and returns the worst fate.
func (t *Telemetry) countSent(ctx context.Context, msgs []transports.Message, err error) (worst transports.Fate) {
	results := transports.Results(len(msgs), err)
	for from, to := 0, 0; from < len(msgs); from = to {
		topic, fate := msgs[from].Topic, results[from].Fate
		for to < len(msgs) && msgs[to].Topic == topic && results[to].Fate == fate {
			to++
		}
		attrs := append(t.sendAttributes(), semconv.MessagingDestinationName(topicLabel(topic)))
		if fate != transports.Stored {
			attrs = append(attrs, semconv.ErrorTypeKey.String(fateLabel(fate)))
		}
		t.sent.Add(ctx, int64(to-from), metric.WithAttributes(attrs...))
		worst = max(worst, fate)
	}
	return worst
}

func fateLabel(fate transports.Fate) string {
	if fate == transports.Refused {
		return "refused"
	}
	return "unknown"
}

// topicLabel keeps a name that the bus is about to refuse out of the labels,
// where invalid UTF-8 would fail every later scrape.
func topicLabel(name string) string {
	if transports.CheckTopicName(name) != nil {
		return "(invalid)"
	}
	return name
}
