package events_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

// content spells a record with null apart from empty, less what a dead letter gains.
func content(r *kgo.Record) string {
	text := fmt.Sprintf("%#v: %#v", r.Key, r.Value)
	for _, h := range r.Headers {
		gained := h.Key == transports.HeaderID && len(h.Value) == 0 || h.Key == transports.HeaderTime && string(h.Value) != "soon"
		if !gained && !strings.HasPrefix(h.Key, transports.HeaderDeadPrefix) {
			text += fmt.Sprintf(", %q=%q (null %t)", h.Key, h.Value, h.Value == nil)
		}
	}
	return text
}

func TestKafkaDeadLetterAndRedriveKeepAllThatTheRecordHad(t *testing.T) {
	t.Parallel()
	broker := testenv.Broker{URL: testenv.Kafka(t), Log: true}
	b := openBus(t, broker)
	// The records' timestamps are older than the default retention, which could delete them unread.
	topic := bus.Topic[[]byte]{Name: testenv.Name(t), Partitions: 1, Retention: bus.KeepForever}
	seen := make(chan handler.Message[[]byte], 100)
	must(t, topic.Subscribe(t.Context(), b, "ours", func(_ context.Context, m handler.Message[[]byte]) error {
		seen <- m
		return handler.Permanent(errors.New("no"))
	}, &bus.SubscribeOptions{ListenerCount: 1, Tombstones: true}))

	header := func(name, value string) kgo.RecordHeader { return kgo.RecordHeader{Key: name, Value: []byte(value)} }
	id, body := header(transports.HeaderID, "1"), []byte("body")
	records := []*kgo.Record{
		{Key: []byte("\xff\x00"), Value: body, Headers: []kgo.RecordHeader{
			header("twice", "1"), {Key: "null"}, header("empty", ""), header("twice", "2"), header("\xff", "\x00"), header("", "nameless"),
			header("z", "z"), header("a", "a"), header(transports.HeaderTime, "soon"), header(transports.HeaderKey, "other"),
		}},
		{Key: []byte{}, Value: []byte{}, Headers: []kgo.RecordHeader{id}},
		{Value: body, Headers: []kgo.RecordHeader{id, {Key: "null"}}},
		{Value: body, Headers: []kgo.RecordHeader{id, header("twice", "1"), header("twice", "2")}},
		{Value: body, Headers: []kgo.RecordHeader{id, header(transports.HeaderID, "2")}},
		{Key: []byte("deleted")},
		{Headers: []kgo.RecordHeader{id, header("ce_specversion", "1.0"), header("ce_type", "no data")}},
	}
	var want []string
	var first []handler.Message[[]byte]
	for _, r := range records {
		r.Timestamp = occurred.Add(123 * time.Millisecond)
		want = append(want, content(r))
	}
	producer := newStranger(t, broker, topic.Name).(kafkaStranger)
	letters := newStranger(t, broker, "ours."+topic.Name+transports.DeadLetterSuffix).(kafkaStranger)
	must(t, producer.client.ProduceSync(t.Context(), records...).FirstErr())

	// The second round's letters are copies of the redrives, which are erased once handled.
	for round := range 2 {
		var got []string
		for len(got) < len(records) {
			if r := letters.nextRecord(); r.Headers[0].Key != "lanebus-marks" {
				got = append(got, content(r))
			}
		}
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Fatalf("round %d: the dead letters are\n%s\nwant\n%s", round, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		for range records {
			m := receive(t, seen)
			if m.Time = m.Time.UTC(); round == 0 {
				first = append(first, m)
			} else if !slices.ContainsFunc(first, func(f handler.Message[[]byte]) bool { return reflect.DeepEqual(f, m) }) {
				t.Errorf("the redrive %+v is none of %+v", m, first)
			}
		}
		if round == 0 {
			_, err := admin.Redrive(t.Context(), b, admin.Subscription{Topic: topic.Name, Name: "ours"}, nil)
			must(t, err)
		}
	}
}

func TestLookingAtDeadLettersChangesNothing(t *testing.T) {
	eachBroker(t, func(t *testing.T, _ testenv.Broker, b *bus.Bus) {
		topic := bus.Topic[int]{Name: testenv.Name(t), Partitions: 1, Key: func(int) string { return "k" }}
		must(t, topic.Subscribe(t.Context(), b, "ours", func(context.Context, handler.Message[int]) error {
			return handler.Permanent(errors.New("no"))
		}, nil))
		must(t, topic.Publish(t.Context(), b, 0, 1, 2, 3, 4))
		testenv.Eventually(t, "the dead letters", func() error {
			if stats := b.Stats()[0]; stats.DeadLettered != 5 {
				return fmt.Errorf("%+v", stats)
			}
			return nil
		})
		for _, n := range []int{5, 1, 3, 5} {
			got := ""
			for d, err := range admin.DeadLetters(t.Context(), b, admin.Subscription{Topic: topic.Name, Name: "ours"}, nil) {
				must(t, err)
				if got += string(d.Data); len(got) == n {
					break
				}
			}
			if want := "01234"[:n]; got != want {
				t.Fatalf("the list begins %s, want %s", got, want)
			}
		}
	})
}
