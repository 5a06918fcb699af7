// Package telemetry traces and measures a bus with OpenTelemetry, by its
// messaging conventions.
//
// Wrap publishers with [Telemetry.Publisher] and handlers with
// [Telemetry.Middleware]. The trace context travels in the message's headers,
// so it passes through an outbox and a broker unchanged. No key or message ID
// is ever a metric's attribute.
package telemetry

import (
	"cmp"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanebus/lanebus/internal/safetext"
)

const scope = "github.com/lanebus/lanebus/telemetry"

const (
	outcomeKey = attribute.Key("lanebus.outcome")
	reasonKey  = attribute.Key("lanebus.reason")
	attemptKey = attribute.Key("lanebus.attempt")
)

// durationBuckets are the conventions', with finer ones below for fast handlers
// and two above for slow ones.
var durationBuckets = metric.WithExplicitBucketBoundaries(
	0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60)

// Options configures [New]. Nil and the zero value mean the defaults.
type Options struct {
	// TracerProvider and MeterProvider default to the global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Propagator writes and reads the headers. Nil means W3C trace context and
	// baggage, and not the global one, which by default carries nothing.
	Propagator propagation.TextMapPropagator

	// System is the messaging.system.name attribute. Empty means the transport's,
	// "kafka" or "rabbitmq", and "lanebus" where that is not known.
	System string
}

// Telemetry makes the spans and metrics. It is safe for concurrent use.
type Telemetry struct {
	tracer     trace.Tracer
	meter      metric.Meter
	propagator propagation.TextMapPropagator
	system     string

	sent, consumed                metric.Int64Counter
	sendDuration, processDuration metric.Float64Histogram
}

// New creates the instruments.
func New(opts *Options) (*Telemetry, error) {
	o := *cmp.Or(opts, &Options{})
	if o.TracerProvider == nil {
		o.TracerProvider = otel.GetTracerProvider()
	}
	if o.MeterProvider == nil {
		o.MeterProvider = otel.GetMeterProvider()
	}
	if o.Propagator == nil {
		o.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	t := &Telemetry{
		tracer:     o.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		meter:      o.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL)),
		propagator: o.Propagator,
		system:     o.System,
	}
	// Prometheus wants one description for a name, whichever library records it.
	sent, sentErr := messagingconv.NewClientSentMessages(t.meter)
	consumed, consumedErr := messagingconv.NewClientConsumedMessages(t.meter)
	send, sendErr := messagingconv.NewClientOperationDuration(t.meter, durationBuckets)
	process, processErr := messagingconv.NewProcessDuration(t.meter, durationBuckets)
	t.sent, t.consumed, t.sendDuration, t.processDuration = sent.Inst(), consumed.Inst(), send.Inst(), process.Inst()
	if err := errors.Join(sentErr, consumedErr, sendErr, processErr); err != nil {
		return nil, fmt.Errorf("telemetry: %w", err)
	}
	return t, nil
}

const (
	unitMessage = "{message}"
	unitSecond  = "s"
)

// errAborted stands for the result of a call that did not return.
var errAborted = errors.New("panicked or exited")

// fail marks a span as failed, with one of a few fixed kinds of error.
func fail(span trace.Span, kind string, err error) {
	span.SetAttributes(semconv.ErrorTypeKey.String(kind))
	span.SetStatus(codes.Error, text(fmt.Sprint(err)))
}

// text makes a sender's or a handler's text fit for an exporter. OTLP drops a
// whole batch of spans over one string that is not UTF-8.
func text(s string) string {
	const limit = 1024
	return safetext.ClipTo(s, limit)
}

// withText appends an attribute unless its value is empty.
func withText(attrs []attribute.KeyValue, key attribute.Key, value string) []attribute.KeyValue {
	if value == "" {
		return attrs
	}
	return append(attrs, key.String(text(value)))
}
