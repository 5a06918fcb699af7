package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/observe"
	"github.com/lanebus/lanebus/transports"
)

// Middleware is a [handler.Middleware]. It gives each attempt a "process" span,
// which is a child of the message's "send" span and links to it, and measures
// it. Put it first, so that the other middleware runs inside the span.
func (t *Telemetry) Middleware(next handler.Raw) handler.Raw {
	return func(ctx context.Context, m handler.Message[[]byte]) error {
		var broker transports.Description
		group, first, ofDelivery := "", m.Attempt <= 1, []attribute.KeyValue(nil)
		if d := observe.DeliveryIn(ctx); d != nil {
			// A retry is no new delivery. Attempt cannot tell, as some retries use none.
			broker, group, first = observe.Broker(d.Transport), d.Subscription.Group(), d.FirstSeenBy(t)
			ofDelivery = describeDelivery(broker, d, m.Tombstone)
		}
		attrs := append(t.describeSubscription(broker, m.Topic, m.Subscription, group),
			semconv.MessagingOperationName("process"), semconv.MessagingOperationTypeProcess)
		ctx = t.Extract(ctx, m.Meta)
		start := []trace.SpanStartOption{
			trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attrs...), trace.WithAttributes(attemptKey.Int(m.Attempt)),
			trace.WithAttributes(describeMessage(&m)...), trace.WithAttributes(ofDelivery...),
		}
		if sender := trace.LinkFromContext(ctx); sender.SpanContext.IsValid() {
			start = append(start, trace.WithLinks(sender))
		}
		ctx, span := t.tracer.Start(ctx, "process "+m.Topic, start...)
		if first {
			t.consumed.Add(ctx, 1, metric.WithAttributes(attrs...))
		}

		began, err := time.Now(), errAborted
		defer func() {
			outcome, failed := outcomeLabel(err)
			attrs = append(attrs, outcomeKey.String(outcome))
			span.SetAttributes(outcomeKey.String(outcome))
			if failed {
				attrs = append(attrs, semconv.ErrorTypeKey.String(outcome))
				fail(span, outcome, err)
			}
			t.processDuration.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(attrs...))
			span.End()
		}()
		err = next(ctx, m)
		return err
	}
}

// Extract returns ctx with the trace and the baggage that a message carries, in
// place of any span that ctx had. A batch handler, whose own context belongs to
// no one message, uses it to continue a message's trace.
func (t *Telemetry) Extract(ctx context.Context, m handler.Meta) context.Context {
	// A span in the context of Run would otherwise adopt every untraced message.
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	return t.propagator.Extract(ctx, propagation.MapCarrier(m.Headers))
}

func outcomeLabel(err error) (label string, failed bool) {
	outcome, _ := handler.OutcomeOf(err)
	if outcome == handler.OutcomeUnavailable && errors.Is(err, handler.ErrHeld) {
		return "held", false
	}
	return outcome.String(), outcome != handler.OutcomeDone && outcome != handler.OutcomeIgnored
}
