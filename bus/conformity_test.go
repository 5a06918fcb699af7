package bus_test

import (
	"bytes"
	"log/slog"
	"strconv"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

func loggedBus(t testing.TB) (*bus.Bus, *bytes.Buffer) {
	t.Helper()
	log := new(bytes.Buffer)
	b, err := bus.Open(t.Context(), "memory://", &bus.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return b, log
}

func eventWith(prefix, attribute, value string) transports.Message {
	m := transports.Message{Topic: "events", Headers: map[string]string{"Not-An-Attribute": "\n"}}
	for name, value := range map[string]string{"specversion": "1.0", "id": "1", "type": "t", "source": "/s"} {
		m.Headers[prefix+name] = value
	}
	m.Headers[prefix+attribute] = value
	return m
}

func TestEventThatCloudEventsForbidsIsSentWithOneWarning(t *testing.T) {
	t.Parallel()
	for attribute, test := range map[string]struct{ allowed, forbidden []string }{
		"id":              {[]string{"größe 1"}, []string{"a\nb", "", "\xff", "\u0085", "\uFFFE"}},
		"type":            {[]string{"a b"}, []string{"a\nb", "\x7f", ""}},
		"specversion":     {[]string{"1.0", "0.3"}, []string{"one"}},
		"source":          {[]string{"shop", "urn:uuid:1", "https://[::1]:80/a%20b?q#f", "1-555-123", "mailto:a@b.c"}, []string{"my shop", "/é", "/%zz", "?%", "/a#b#c", "/a[0]", "1:x", "http://h:port"}},
		"dataschema":      {[]string{"https://example.com/s.json", "urn:s"}, []string{"/s.json", "", "https://example.com/a b"}},
		"subject":         {[]string{"soup"}, []string{"", "a\tb"}},
		"time":            {[]string{"2020-05-06t07:08:09z", "2016-12-31T23:59:60Z"}, []string{"noon", "", "10000-01-01T00:00:00Z"}},
		"datacontenttype": {[]string{"text/plain; charset=utf-8"}, []string{"json", "", "text/plain; ;x"}},
		"partitionkey":    {[]string{"k"}, []string{""}},
		"tenant":          {[]string{""}, []string{"a\x00"}},
		"tenant-id":       {nil, []string{"north"}},
		"Tenant":          {nil, []string{"north"}},
		"data":            {nil, []string{"x"}},
	} {
		for _, prefix := range []string{"ce_", "cloudEvents_"} {
			for i, value := range append(test.allowed, test.forbidden...) {
				b, log := loggedBus(t)
				m := eventWith(prefix, attribute, value)
				for range 2 {
					if err := b.Publish(t.Context(), m, m); err != nil {
						t.Fatal(err)
					}
				}
				want := min(max(i-len(test.allowed)+1, 0), 1)
				if strings.Count(log.String(), "\n") != want || strings.Count(log.String(), "attribute="+attribute+" ") != want {
					t.Errorf("%s%s %q: want %d warnings, got %q", prefix, attribute, value, want, log)
				}
			}
		}
	}
}

func TestFieldsOfAnEventAreCheckedAndThoseOfAPlainMessageAreNot(t *testing.T) {
	t.Parallel()
	for eventType, want := range map[string]int{"": 0, "a\nb": 5} {
		b, log := loggedBus(t)
		err := bus.Topic[[]byte]{Name: "events"}.PublishMessages(t.Context(), b, handler.Message[[]byte]{Meta: handler.Meta{
			ID: "a\nb", Type: eventType, Source: "my shop", ContentType: "json", Headers: map[string]string{"ce_tenant-id": "north"},
		}})
		if got := strings.Count(log.String(), "attribute="); err != nil || got != want {
			t.Errorf("type %q: got %d warnings, want %d (%v): %s", eventType, got, want, err, log)
		}
	}
}

func TestEndlessBadExtensionsNeitherFloodTheLogNorHideAnotherFault(t *testing.T) {
	t.Parallel()
	b, log := loggedBus(t)
	for i := range 1000 {
		if err := b.Publish(t.Context(), eventWith("ce_", "bad-"+strconv.Itoa(i), "v")); err != nil {
			t.Fatal(err)
		}
	}
	err := b.Publish(t.Context(), eventWith("ce_", "id", "\n"))
	if lines := strings.Count(log.String(), "\n"); err != nil || lines > 100 || !strings.Contains(log.String(), "attribute=id ") {
		t.Errorf("the log has %d lines (%v), and ends %q", lines, err, log.String()[max(log.Len()-200, 0):])
	}
}
