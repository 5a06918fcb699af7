package bus_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

func structuredBody(body string) transports.Message {
	return transports.Message{Body: []byte(body), Headers: map[string]string{"content-type": "Application/CloudEvents+JSON; charset=UTF-8"}}
}

func structuredEvent(members string) transports.Message {
	return structuredBody(`{"specversion":"1.0","id":"e-1","source":"/s","type":"t",` + members + `}`)
}

func TestStructuredDataFollowsItsContentType(t *testing.T) {
	for _, test := range []struct{ members, data, contentType string }{
		{`"data":{"a":1}`, `{"a":1}`, "application/json"},
		{`"data":"text"`, `"text"`, "application/json"},
		{`"data":null`, `null`, "application/json"},
		{`"datacontenttype":"application/problem+json; v=1","data":"text"`, `"text"`, "application/problem+json; v=1"},
		{`"datacontenttype":"text/xml","data":"<a b=\"c\"/>"`, `<a b="c"/>`, "text/xml"},
		{`"data_base64":"AP8=","data":null`, "\x00\xff", ""},
		{`"data_base64":null,"data":1`, "1", "application/json"},
		{`"datacontentencoding":"base64","datacontenttype":"image/png","data":"AP8="`, "\x00\xff", "image/png"},
		{`"subject":null`, "", ""},
	} {
		m := unpacked(t, structuredEvent(test.members))
		if string(m.Data) != test.data || m.ContentType != test.contentType || m.ID != "e-1" || m.Headers != nil {
			t.Errorf("%s: got data %q and %+v", test.members, m.Data, m.Meta)
		}
	}
}

func TestStructuredEventMayStartWithAByteOrderMark(t *testing.T) {
	if m := unpacked(t, structuredBody("\uFEFF"+`{"specversion":"1.0","type":"t"}`+"\r\n")); m.Type != "t" {
		t.Fatalf("got %+v", m)
	}
}

func TestBrokenStructuredEventSaysWhy(t *testing.T) {
	batch := structuredBody(`[]`)
	batch.Headers["content-type"] = "application/cloudevents-batch+json"
	versionInHeader := structuredBody(`{"order":1}`)
	versionInHeader.Headers["ce_specversion"] = "1.0"
	for _, test := range []struct {
		wire transports.Message
		want string
	}{
		{batch, "cloudevents-batch+json"},
		{structuredBody(`[]`), "not a JSON object"},
		{structuredBody(`null`), "no specversion"},
		{versionInHeader, "no specversion"},
		{structuredEvent(`"data_base64":"*"`), "data_base64"},
		{structuredEvent(`"data_base64":[1]`), "not a string"},
		{structuredEvent(`"data_base64":"AP8=","data":1`), "both"},
	} {
		if _, err := bus.Unpack(test.wire); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", test.wire.Body, err, test.want)
		}
	}
}

func TestBrokenStructuredEventIsDeadLetteredIntact(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{}, func(context.Context, handler.Message[string]) error { return nil })
		broken := structuredBody(`{"data":"a1"}`)
		broken.Topic = steps.Name
		s.must(s.bus.Publish(s.Context(), broken))
		synctest.Wait()
		s.want("")
		s.wantDead(`{"data":"a1"}/1/the structured CloudEvent has no specversion`)
	})
}

func TestAStructuredEventIsRecognisedInAnySpellingOfItsHeader(t *testing.T) {
	wire := transports.Message{
		Headers: map[string]string{"Content-Type": "application/cloudevents+json"},
		Body:    []byte(`{"specversion":"1.0","id":"e-1","source":"/s","type":"t","schemaversion":2,"data":{"n":1}}`),
	}
	m, err := bus.Unpack(wire)
	if err != nil || m.Type != "t" || m.SchemaVersion != 2 || string(m.Data) != `{"n":1}` || len(m.Headers) != 0 {
		t.Errorf("got %+v with data %s, %v", m.Meta, m.Data, err)
	}
}
