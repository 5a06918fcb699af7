package bus_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

var (
	placedEvents = bus.Topic[json.RawMessage]{Name: "sales.orders", Type: func(json.RawMessage) string { return "sales.order.OrderPlaced" }}

	// sampleEvent is testdata/event-v1.json as a handler sees it.
	sampleEvent = handler.Message[json.RawMessage]{
		Meta: handler.Meta{
			ID: "e-1", Topic: "sales.orders", Key: "o-1", Type: "sales.order.OrderPlaced", Source: "/sales",
			Time: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), ContentType: "application/json", SchemaVersion: 2,
			CorrelationID: "request-1", CausationID: "command-1",
			Headers: map[string]string{"ce_subject": "soup", "tenant": "north", "correlation_id": "request-1"},
		},
		Data: json.RawMessage(`{"order":"o-1"}`),
	}
)

// onTheWire returns what publishing m hands to a Publisher.
func onTheWire[T any](ctx context.Context, t *testing.T, topic bus.Topic[T], m handler.Message[T]) (wire transports.Message) {
	t.Helper()
	err := topic.PublishMessages(ctx, bus.PublisherFunc(func(_ context.Context, msgs ...transports.Message) error {
		wire = msgs[0]
		return nil
	}), m)
	if err != nil {
		t.Fatal(err)
	}
	return wire
}

func unpacked(t *testing.T, wire transports.Message) handler.Message[[]byte] {
	t.Helper()
	m, err := bus.Unpack(wire)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func goldenEvent(t *testing.T) (wire transports.Message) {
	t.Helper()
	text, err := os.ReadFile("testdata/event-v1.json")
	if err = errors.Join(err, json.Unmarshal(text, &wire)); err != nil {
		t.Fatal(err)
	}
	return wire
}

func TestEventIsWrittenAsTheGoldenSample(t *testing.T) {
	if got, want := onTheWire(t.Context(), t, placedEvents, sampleEvent), goldenEvent(t); !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func TestEventIsReadInEverySpelling(t *testing.T) {
	for _, prefix := range []string{"ce_", "cloudEvents_", "cloudEvents:"} {
		golden := goldenEvent(t)
		// Another client's event has nothing outside the envelope.
		wire := transports.Message{Topic: golden.Topic, Body: golden.Body, Headers: map[string]string{}}
		for name, value := range golden.Headers {
			if attribute, ok := strings.CutPrefix(name, "ce_"); ok {
				name = prefix + attribute
			}
			wire.Headers[name] = value
		}
		if m := unpacked(t, wire); !reflect.DeepEqual(m.Meta, sampleEvent.Meta) || string(m.Data) != string(sampleEvent.Data) {
			t.Errorf("%s: got %+v\nwant %+v", prefix, m, sampleEvent)
		}
	}
}

func TestPackUndoesUnpackAndInventsNothing(t *testing.T) {
	for _, wire := range []transports.Message{
		goldenEvent(t),
		{Topic: "plain", Body: []byte("x")},
		{ID: "1", Headers: map[string]string{"ce_specversion": "1.0", "ce_id": "1", "ce_type": "t", "ce_source": "/s"}},
		{ID: "1", Headers: map[string]string{"ce_specversion": "1.0", "ce_id": "1", "ce_type": "t", "ce_schemaversion": "v2", "ce_time": "noon"}},
	} {
		if got := bus.Pack(unpacked(t, wire)); !reflect.DeepEqual(got, wire) {
			t.Errorf("got  %+v\nwant %+v", got, wire)
		}
	}
}

func TestPlainMessageHasNoEnvelope(t *testing.T) {
	wire := onTheWire(t.Context(), t, steps, handler.Message[string]{Data: "a1"})
	if m := unpacked(t, wire); wire.Headers != nil || m.Type != "" || m.SchemaVersion != 0 || m.ID == "" {
		t.Fatalf("the message is %+v, and is read as %+v", wire, m)
	}
}

func TestKeyThatCloudEventsForbidsStaysOutOfTheEnvelope(t *testing.T) {
	for key, allowed := range map[string]bool{"größe 1": true, "a\x00b": false, "a\nb": false, "\xff": false, "\u0085": false, "\uFFFE": false} {
		m := sampleEvent
		m.Key = key
		wire := onTheWire(t.Context(), t, placedEvents, m)
		if _, inEnvelope := wire.Headers["ce_partitionkey"]; inEnvelope != allowed || unpacked(t, wire).Key != key {
			t.Errorf("key %q: the message is %+v", key, wire)
		}
	}
}

func TestSchemaVersionIsAWholeNumberOrUnreadable(t *testing.T) {
	for text, want := range map[string]int{"1": 1, "12": 12, "0": -1, "-3": -1, "": -1, "v2": -1, "2.1": -1, "99999999999999999999": -1} {
		wire := goldenEvent(t)
		wire.Headers["ce_schemaversion"] = text
		if got := unpacked(t, wire).SchemaVersion; got != want {
			t.Errorf("%q is read as %d, want %d", text, got, want)
		}
	}
}

func TestEventTimeIsReadAsRFC3339Allows(t *testing.T) {
	want := time.Date(2020, 5, 6, 7, 8, 9, 0, time.UTC)
	for _, text := range []string{"2020-05-06T07:08:09Z", "2020-05-06t07:08:09z", "2020-05-06T09:08:09.000+02:00"} {
		wire := goldenEvent(t)
		wire.Headers["ce_time"] = text
		if got := unpacked(t, wire).Time; !got.Equal(want) {
			t.Errorf("%q is read as %v", text, got)
		}
	}
}

func TestAMQPSpellingWinsOverALeftover(t *testing.T) {
	wire := transports.Message{Headers: map[string]string{"cloudEvents_specversion": "1.0", "cloudEvents_type": "new", "ce_type": "old"}}
	for range 100 { // map order varies
		if got := unpacked(t, wire).Type; got != "new" {
			t.Fatalf("the type is %q", got)
		}
	}
}

func TestSourceComesFromTheMessageThenTheBusThenTheTopic(t *testing.T) {
	for _, test := range []struct{ own, ofBus, want string }{{"/own", "/bus", "/own"}, {"", "/bus", "/bus"}, {"", "", "/sales.orders"}} {
		play(t, bus.Options{Source: test.ofBus}, func(s *scene) {
			s.must(placedEvents.Subscribe(s.Context(), s.bus, "sub", func(_ context.Context, m handler.Message[json.RawMessage]) error {
				s.note(m.Source)
				return nil
			}, nil))
			m := sampleEvent
			m.Source = test.own
			s.must(placedEvents.PublishMessages(s.Context(), s.bus, m))
			synctest.Wait()
			s.want(test.want)
		})
	}
}

func TestKeyInTheEnvelopeAloneKeepsItsOrder(t *testing.T) {
	modes := map[string]func(step string) transports.Message{
		"binary": func(step string) transports.Message {
			return transports.Message{Topic: steps.Name, Body: []byte(`"` + step + `"`), Headers: map[string]string{"cloudEvents:specversion": "1.0", "cloudEvents:partitionkey": step[:1]}}
		},
		"structured": func(step string) transports.Message {
			wire := structuredEvent(`"partitionkey":"` + step[:1] + `","data":"` + step + `"`)
			wire.Topic = steps.Name
			return wire
		},
	}
	for _, event := range modes {
		play(t, bus.Options{}, func(s *scene) {
			s.handle(bus.SubscribeOptions{ListenerCount: 1}, func(_ context.Context, m handler.Message[string]) error {
				if m.Data == "a1" && m.Attempt == 1 {
					return handler.RetryAfter(time.Minute, nil)
				}
				return nil
			})
			s.must(s.bus.Publish(s.Context(), event("a1"), event("a2"), event("b1")))
			synctest.Wait()
			s.want("a1 b1")
			s.pass(time.Minute)
			s.want("a1 a2")
		})
	}
}

func FuzzUnpack(f *testing.F) {
	const structured = "application/cloudevents+json"
	f.Add("", "ce_specversion", "1.0", "ce_type", "t", []byte("{}"))
	f.Add("text/plain", "cloudEvents:specversion", "1.0", "cloudEvents:time", "2020-05-06t07:08:09z", []byte("x"))
	f.Add("", "cloudEvents_specversion", "", "ce_schemaversion", "v2", []byte(nil))
	f.Add(structured, "a", "b", "c", "d", []byte(`{"specversion":"1.0","type":"t","id":"1","partitionkey":"k","data":{"a":1}}`))
	f.Add(structured, "a", "b", "c", "d", []byte(`{"specversion":"1.0","type":"t","data_base64":"AP8="}`))
	f.Add(structured, "ce_specversion", "1.0", "c", "d", []byte(`null`))
	f.Fuzz(func(t *testing.T, contentType, name1, value1, name2, value2 string, body []byte) {
		wire := transports.Message{Body: body, Headers: map[string]string{"content-type": contentType, name1: value1, name2: value2}}
		headersBefore, bodyBefore := maps.Clone(wire.Headers), string(body)
		m, err := bus.Unpack(wire)
		if !maps.Equal(wire.Headers, headersBefore) || string(body) != bodyBefore {
			t.Fatal("Unpack changed the message, which retries and the dead letter share")
		}
		if err != nil || m.Type == "" || strings.HasPrefix(strings.ToLower(m.ContentType), "application/cloudevents") {
			return
		}
		for name := range m.Headers {
			if strings.HasPrefix(name, "cloudEvents") {
				return // a second envelope, in another spelling
			}
		}
		again := unpacked(t, bus.Pack(m))
		if again.ID != m.ID || again.Key != m.Key || again.Type != m.Type || again.Source != m.Source ||
			again.SchemaVersion != m.SchemaVersion || again.CorrelationID != m.CorrelationID || string(again.Data) != string(m.Data) {
			t.Fatalf("%+v came back as %+v", m, again)
		}
	})
}
