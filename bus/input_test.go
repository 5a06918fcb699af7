package bus_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

func wantMention(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %.300v, want an error that mentions %q", err, text)
		}
	}
}

func TestSubscribeReportsEveryFaultAtOnce(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		err := bus.Topic[string]{Name: "t", Partitions: -1}.Subscribe(s.Context(), s.bus, "a.b", working(0), &bus.SubscribeOptions{
			ListenerCount: -1, Start: 7, StartTime: time.Now(), Timeout: -1, TTL: -1, Window: -1, MaxBytes: -1,
			Retry: bus.Retry{MaxAttempts: -2, Delay: time.Minute, MaxDelay: time.Second}, Middleware: []handler.Middleware{nil},
		})
		wantMention(s.T, err, `"a.b"`, "Partitions is -1", "ListenerCount is -1", "Start is 7", "StartTime", "Timeout", "TTL",
			"Window", "MaxBytes", "MaxAttempts is -2", "MaxDelay is 1s", "Middleware")
		wantMention(s.T, steps.Subscribe(s.Context(), s.bus, "sub", nil, nil), "handler is nil")
		wantMention(s.T, steps.Subscribe(s.Context(), nil, "sub", working(0), nil), "bus is nil")
	})
}

func TestOneBusRefusesASubscriptionOrGroupTwice(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		if err := steps.Subscribe(s.Context(), s.bus, "sub", working(0), &bus.SubscribeOptions{Queue: "q"}); !errors.Is(err, errors.ErrUnsupported) {
			s.Errorf("got %v, want ErrUnsupported", err)
		}
		s.handle(bus.SubscribeOptions{}, working(0)) // the failure freed the name
		wantMention(s.T, steps.Subscribe(s.Context(), s.bus, "sub", working(0), nil), "already")
		wantMention(s.T, steps.Subscribe(s.Context(), s.bus, "other", working(0), &bus.SubscribeOptions{GroupID: "sub.steps"}), "group")
		s.must(bus.Topic[string]{Name: "another"}.Subscribe(s.Context(), s.bus, "sub", working(0), &bus.SubscribeOptions{GroupID: "sub.steps"}))
	})
}

func TestBadMessageRefusesItsWholeBatch(t *testing.T) {
	long := strings.Repeat("x", 2000)
	many := map[string]string{}
	for i := range transports.MaxHeaders + 1 {
		many[long[:i%100+1]+string(rune('a'+i/100))] = ""
	}
	for mention, bad := range map[string]handler.Message[string]{
		"the key is 2000 bytes, the limit is 1024":        {Meta: handler.Meta{Key: long}},
		"the ID is 300 bytes, the limit is 255":           {Meta: handler.Meta{ID: long[:300]}},
		`the ID is "a\x00"`:                               {Meta: handler.Meta{ID: "a\x00"}},
		`a header name is "\xff"`:                         {Meta: handler.Meta{Headers: map[string]string{"\xff": ""}}},
		"a header name is 300 bytes, the limit is 240":    {Meta: handler.Meta{Headers: map[string]string{long[:300]: ""}}},
		"a header name is empty":                          {Meta: handler.Meta{Headers: map[string]string{"": ""}}},
		`"lanebus-key" is reserved`:                       {Meta: handler.Meta{Headers: map[string]string{"lanebus-key": ""}}},
		"headers is 40001 bytes, the limit is 32768":      {Meta: handler.Meta{Headers: map[string]string{"h": strings.Repeat(long, 20)}}},
		"257 headers, the limit is 256":                   {Meta: handler.Meta{Headers: many}},
		"the body is 1000002 bytes, the limit is 1000000": {Data: strings.Repeat(long, 500)},
		"1970 to 2261":                                    {Meta: handler.Meta{Time: time.Unix(-1, 0)}},
		"a tombstone needs a key":                         {Meta: handler.Meta{Tombstone: true}},
	} {
		play(t, bus.Options{}, func(s *scene) {
			s.handle(bus.SubscribeOptions{}, working(0))
			good := handler.Message[string]{Data: "a1"}
			err := bus.Topic[string]{Name: steps.Name}.PublishMessages(s.Context(), s.bus, good, bad, good)
			wantMention(s.T, err, mention, "index 1")
			for i, result := range transports.Results(3, err) {
				if result.Fate != bus.Refused || errors.Is(result.Err, bus.ErrInvalid) != (i == 1) {
					s.Errorf("%s: message %d is %+v", mention, i, result)
				}
			}
			s.send("b1")
			s.want("b1")
		})
	}
}

func TestWhatCannotBePublishedIsNamed(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		ctx := s.Context()
		for name, mention := range map[string]string{
			"": "empty", "a b": "only ASCII", "..": "reserved", "amq.direct": "reserved", "__consumer_offsets": "reserved",
			"sub.steps.dlq": "dead letters", strings.Repeat("x", 250): "limit is 249",
		} {
			wantMention(s.T, bus.Topic[int]{Name: name}.Publish(ctx, s.bus, 1), mention)
		}
		wantMention(s.T, bus.Topic[int]{Name: strings.Repeat("x", 218)}.Subscribe(ctx, s.bus, "sub",
			func(context.Context, handler.Message[int]) error { return nil }, nil), "limit is 220")
		wantMention(s.T, bus.Topic[float64]{Name: "t"}.Publish(ctx, s.bus, 1, math.NaN()), "index 1", "NaN")
		wantMention(s.T, bus.Topic[*int]{Name: "t"}.Publish(ctx, s.bus, nil), "null")
		wantMention(s.T, bus.Topic[int]{Name: "t", Compact: true}.Publish(ctx, s.bus, 1), "needs one")
		wantMention(s.T, bus.Topic[int]{Name: "t", Type: func(int) string { return "" }}.Publish(ctx, s.bus, 1), "empty type")
		wantMention(s.T, bus.Topic[int]{Name: "t"}.Publish(ctx, s.bus, make([]int, transports.MaxBatch+1)...), "limit is 100000")
		wantMention(s.T, bus.Topic[int]{Name: "t"}.Publish(ctx, nil, 1), "publisher is nil")
	})
}

func TestPublishMessagesFallsBackToTheTopicsKeyAndANewID(t *testing.T) {
	var sent []transports.Message
	capture := bus.PublisherFunc(func(_ context.Context, msgs ...transports.Message) error {
		sent = msgs
		return nil
	})
	err := steps.PublishMessages(t.Context(), capture,
		handler.Message[string]{Data: "a1"}, handler.Message[string]{Data: "a2"},
		handler.Message[string]{Meta: handler.Meta{ID: "mine", Key: "z"}, Data: "a3"})
	if err != nil {
		t.Fatal(err)
	}
	if sent[0].Key != "a" || sent[0].ID == "" || sent[0].ID == sent[1].ID || sent[2].ID != "mine" || sent[2].Key != "z" || sent[0].Headers != nil {
		t.Errorf("sent %+v", sent)
	}
}

func TestOpenRefusesBadInputAndShowsNoPassword(t *testing.T) {
	for url, mention := range map[string]string{
		"":                                  "scheme",
		"user:hunter2@host":                 "scheme",
		"nats://user:hunter2@host":          "registered: [",
		"memory://a?mod=queue":              `"mod"`,
		"memory://a?mode=stack":             "log or queue",
		"memory://user:hunter2@a":           "one name",
		"memory://user:hunter2/x@host":      "percent-encode",
		"memory://user:hunter2%zz@host":     "percent-escape",
		"memory://user:hunter2":             "port",
		"memory://a?mode=log&MODE=hunter2x": "twice",
	} {
		_, err := bus.Open(t.Context(), url, nil)
		wantMention(t, err, mention)
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error shows the password: %v", err)
		}
	}
	_, err := bus.Open(t.Context(), "memory://", &bus.Options{DrainTimeout: -1, Middleware: []handler.Middleware{nil}})
	wantMention(t, err, "DrainTimeout", "Middleware")
}
