package telemetry_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

func wantAttributes(t *testing.T, span sdktrace.ReadOnlySpan, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for _, attr := range span.Attributes() {
		got[string(attr.Key)] = attr.Value.String()
	}
	for name, value := range want {
		if got[name] != value {
			t.Errorf("%s: %s is %q, want %q", span.Name(), name, got[name], value)
		}
	}
}

func TestOneTraceRunsFromTheRequestThroughTheOutboxToEachAttempt(t *testing.T) {
	r := newRig(t)
	box, db := newOutbox(t)
	b := r.bus(bustest.Options{})
	b.Relay(box.Outbox)
	var inHandler trace.SpanContext
	var tenant, id string
	must(t, words.Subscribe(t.Context(), b.Bus, "reader", func(ctx context.Context, m handler.Message[string]) error {
		if m.Attempt == 1 {
			return errBoom
		}
		inHandler, tenant, id = trace.SpanContextFromContext(ctx), baggage.FromContext(ctx).Member("tenant").Value(), m.ID
		return nil
	}, nil))

	carried, err := baggage.Parse("tenant=north")
	must(t, err)
	ctx, request := r.tracer.Start(baggage.ContextWithBaggage(t.Context(), carried), "request")
	r.commit(ctx, box, db, "hello")
	request.End()
	b.Wait()

	sends, attempts := r.ended("send words"), r.ended("process words")
	if len(sends) != 1 || len(attempts) != 2 {
		t.Fatalf("%d send and %d process spans, want 1 and 2", len(sends), len(attempts))
	}
	send := sends[0]
	if !send.Parent().Equal(request.SpanContext()) || send.SpanKind() != trace.SpanKindProducer {
		t.Errorf("the send span is a %v under %v", send.SpanKind(), send.Parent())
	}
	wantAttributes(t, send, map[string]string{"messaging.operation.type": "send", "messaging.destination.name": "words", "messaging.message.id": id})
	for _, attempt := range attempts {
		sender := send.SpanContext().WithRemote(true)
		if links := attempt.Links(); !attempt.Parent().Equal(sender) || len(links) != 1 || !links[0].SpanContext.Equal(sender) || attempt.SpanKind() != trace.SpanKindConsumer {
			t.Errorf("a process span is a %v under %v with links %v", attempt.SpanKind(), attempt.Parent(), links)
		}
	}
	wantAttributes(t, attempts[0], map[string]string{"lanebus.attempt": "1", "error.type": "retry"})
	wantAttributes(t, attempts[1], map[string]string{
		"lanebus.attempt": "2", "error.type": "", "messaging.system.name": "lanebus", "messaging.operation.type": "process",
		"messaging.destination.subscription.name": "reader", "messaging.message.id": id,
	})
	if attempts[0].Status() != (sdktrace.Status{Code: codes.Error, Description: "boom"}) || attempts[1].Status().Code != codes.Unset {
		t.Errorf("the statuses are %v and %v", attempts[0].Status(), attempts[1].Status())
	}
	if !inHandler.Equal(attempts[1].SpanContext()) || tenant != "north" {
		t.Errorf("the handler saw span %v and tenant %q", inHandler, tenant)
	}
}

func TestEachMessageOfABatchKeepsItsOwnTrace(t *testing.T) {
	r := newRig(t)
	b := r.bus(bustest.Options{})
	for range 3 {
		must(t, words.Publish(t.Context(), r.Publisher(b), "hello"))
	}
	var extracted []trace.TraceID
	must(t, words.SubscribeBatch(t.Context(), b.Bus, "bulk", func(ctx context.Context, msgs []handler.Message[string]) error {
		for _, m := range msgs {
			extracted = append(extracted, trace.SpanContextFromContext(r.Extract(ctx, m.Meta)).TraceID())
		}
		return nil
	}, bus.Batch{}, nil))
	b.Wait()
	for i, send := range r.ended("send words") {
		isChild := func(s sdktrace.ReadOnlySpan) bool { return s.Parent().SpanID() == send.SpanContext().SpanID() }
		if !slices.ContainsFunc(r.ended("process words"), isChild) || extracted[i] != send.SpanContext().TraceID() {
			t.Errorf("message %d lost its trace", i)
		}
	}
	if len(extracted) != 3 {
		t.Errorf("handled %d messages, want 3", len(extracted))
	}
}

func TestForwardedHeadersGetTheNewParentAndStayTheCallers(t *testing.T) {
	r := newRig(t)
	b := r.bus(bustest.Options{})
	headers := map[string]string{"traceparent": "00-" + strings.Repeat("a", 32) + "-" + strings.Repeat("b", 16) + "-01", "tracestate": "old=1", "own": "kept"}
	before := maps.Clone(headers)
	must(t, r.Publisher(b).Publish(t.Context(), transports.Message{Topic: "words", Body: []byte(`"x"`), Headers: headers}))
	got := bustest.Published(b, words)[0].Headers
	if !strings.Contains(got["traceparent"], r.ended("send words")[0].SpanContext().SpanID().String()) || got["tracestate"] != "" || got["own"] != "kept" {
		t.Errorf("the headers are %v", got)
	}
	if links := r.ended("send words")[0].Links(); len(links) != 1 || links[0].SpanContext.SpanID().String() != strings.Repeat("b", 16) {
		t.Errorf("the send span links to %v, want the span that it replaced", links)
	}
	if !maps.Equal(headers, before) {
		t.Errorf("the caller's headers became %v", headers)
	}
}

func TestAForeignMessageStartsItsOwnTraceAndAPanicEndsIt(t *testing.T) {
	r := newRig(t)
	ctx, outer := r.tracer.Start(t.Context(), "run")
	defer outer.End()
	func() {
		defer func() { _ = recover() }()
		_ = r.Middleware(func(context.Context, handler.Message[[]byte]) error { panic("boom") })(ctx, handler.Message[[]byte]{
			Meta: handler.Meta{Topic: "words", ID: "\xff" + strings.Repeat("é", 2000), Headers: map[string]string{"traceparent": "garbage"}},
		})
	}()
	spans := r.ended("process words")
	if len(spans) != 1 || spans[0].Parent().IsValid() || spans[0].Status().Code != codes.Error {
		t.Fatalf("the spans are %+v", spans)
	}
	for _, attr := range spans[0].Attributes() {
		if text := attr.Value.AsString(); !utf8.ValidString(text) || len(text) > 1024 {
			t.Errorf("%s is %q", attr.Key, text)
		}
	}
}
