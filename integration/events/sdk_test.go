package events_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

// The SDK's core module has the HTTP binding, whose headers differ from
// Kafka's only in the prefix: "ce-" for "ce_".

var sampleEvent = handler.Message[json.RawMessage]{
	Meta: handler.Meta{
		ID: "e-1", Topic: "sales.orders", Key: "o-1", Type: "sales.order.OrderPlaced", Source: "/sales",
		Time: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), ContentType: "application/json", SchemaVersion: 2,
		CorrelationID: "request-1", CausationID: "command-1",
		Headers: map[string]string{"ce_subject": "soup", "tenant": "north", "correlation_id": "request-1"},
	},
	Data: json.RawMessage(`{"order":"o-1"}`),
}

func sdkEvent(t *testing.T, contentType string, data []byte) event.Event {
	t.Helper()
	e := event.New()
	e.SetID(sampleEvent.ID)
	e.SetType(sampleEvent.Type)
	e.SetSource(sampleEvent.Source)
	e.SetTime(sampleEvent.Time)
	e.SetSubject("soup")
	e.SetExtension("partitionkey", sampleEvent.Key)
	e.SetExtension("schemaversion", sampleEvent.SchemaVersion)
	e.SetExtension("correlationid", sampleEvent.CorrelationID)
	e.SetExtension("causationid", sampleEvent.CausationID)
	e.SetDataContentType(contentType)
	e.DataEncoded, e.DataBase64 = data, contentType == "application/protobuf"
	if err := e.Validate(); err != nil {
		t.Fatal(err)
	}
	return e
}

func TestCloudEventsSDKReadsOurEvent(t *testing.T) {
	var wire transports.Message
	placed := bus.Topic[json.RawMessage]{Name: sampleEvent.Topic, Type: func(json.RawMessage) string { return sampleEvent.Type }}
	must(t, placed.PublishMessages(t.Context(), bus.PublisherFunc(func(_ context.Context, msgs ...transports.Message) error {
		wire = msgs[0]
		return nil
	}), sampleEvent))
	header := http.Header{}
	for name, value := range wire.Headers {
		header.Set(strings.Replace(name, "ce_", "ce-", 1), value)
	}
	got, err := binding.ToEvent(t.Context(), cehttp.NewMessage(header, io.NopCloser(bytes.NewReader(wire.Body))))
	if err == nil {
		err = got.Validate()
	}
	if want := sdkEvent(t, "application/json", sampleEvent.Data); err != nil || got.String() != want.String() {
		t.Fatalf("got %v, %v\nwant %v", got, err, want)
	}
}

func TestWeReadTheCloudEventsSDKsEvents(t *testing.T) {
	for contentType, data := range map[string]string{"application/json": `{"order":"o-1"}`, "text/plain": `say "soup"`, "application/protobuf": "\x00\xff"} {
		for _, mode := range []binding.Encoding{binding.EncodingBinary, binding.EncodingStructured} {
			e := sdkEvent(t, contentType, []byte(data))
			request := &http.Request{Header: http.Header{}}
			err := cehttp.WriteRequest(binding.WithPreferredEventEncoding(t.Context(), mode), binding.ToMessage(&e), request)
			body, readErr := io.ReadAll(request.Body)
			if err := errors.Join(err, readErr); err != nil {
				t.Fatal(err)
			}
			wire := transports.Message{Body: body, Headers: map[string]string{}}
			for name := range request.Header {
				wire.Headers[strings.Replace(strings.ToLower(name), "ce-", "ce_", 1)] = request.Header.Get(name)
			}
			if _, binary := wire.Headers["ce_id"]; binary != (mode == binding.EncodingBinary) {
				t.Fatalf("the SDK did not write %v mode: %v", mode, wire.Headers)
			}
			m, err := bus.Unpack(wire)
			must(t, err)
			want := sampleEvent
			if m.ID != want.ID || m.Type != want.Type || m.Source != want.Source || !m.Time.Equal(want.Time) || m.Key != want.Key ||
				m.SchemaVersion != want.SchemaVersion || m.CorrelationID != want.CorrelationID || m.CausationID != want.CausationID ||
				m.Headers["ce_subject"] != "soup" || m.ContentType != contentType || string(m.Data) != data {
				t.Errorf("%s in %v mode: got data %q and %+v", contentType, mode, m.Data, m.Meta)
			}
		}
	}
}
