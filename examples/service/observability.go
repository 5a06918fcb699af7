package main

import (
	"context"
	"errors"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/telemetry"
)

// observability is the OpenTelemetry SDK, and the bus's telemetry on it.
type observability struct {
	*telemetry.Telemetry
	traces  *sdktrace.TracerProvider
	meters  *sdkmetric.MeterProvider
	metrics http.Handler
}

// withoutHost keeps the Host header out of the labels, where each caller could add series.
var withoutHost = sdkmetric.NewView(sdkmetric.Instrument{Name: "http.server.*"},
	sdkmetric.Stream{AttributeFilter: attribute.NewDenyKeysFilter("server.address", "server.port")})

func newObservability() (*observability, error) {
	// To send spans to a collector, put otlptracehttp.New here.
	spans, err := stdouttrace.New()
	if err != nil {
		return nil, err
	}
	scraped, err := prometheus.New()
	if err != nil {
		return nil, err
	}
	service := resource.NewSchemaless(attribute.String("service.name", "shop"))
	o := &observability{
		traces:  sdktrace.NewTracerProvider(sdktrace.WithBatcher(spans), sdktrace.WithResource(service)),
		meters:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(scraped), sdkmetric.WithResource(service), sdkmetric.WithView(withoutHost)),
		metrics: promhttp.Handler(),
	}
	o.Telemetry, err = telemetry.New(&telemetry.Options{TracerProvider: o.traces, MeterProvider: o.meters})
	return o, err
}

// observe needs no undoing, because the scrapes stop before the bus is closed.
func (o *observability) observe(b *bus.Bus, box *outbox.Outbox) error {
	_, busErr := o.ObserveBus(b)
	_, boxErr := o.ObserveOutbox("shop", box)
	return errors.Join(busErr, boxErr)
}

// traced continues the caller's trace, or starts one, for each request.
func (o *observability) traced(h http.Handler) http.Handler {
	return otelhttp.NewHandler(h, "request",
		otelhttp.WithTracerProvider(o.traces), otelhttp.WithMeterProvider(o.meters), otelhttp.WithPropagators(propagation.TraceContext{}))
}

func (o *observability) flush() error {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	return errors.Join(o.traces.Shutdown(ctx), o.meters.Shutdown(ctx))
}
