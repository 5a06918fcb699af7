package kafka_test

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/transports"
)

func TestDeletedRecordsAreReportedAsAGap(t *testing.T) {
	r := shared(t, 1)
	r.declare()
	r.publish("a", "b", "c")
	r.send("d", "e")
	res, err := (&kmsg.DeleteRecordsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: r.topic.Name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 3}}},
	}}).RequestWith(t.Context(), r.peer)
	r.must(err)
	r.must(kerr.ErrorForCode(res.Topics[0].Partitions[0].ErrorCode))
	r.awaitWaiting(2)

	m := r.join(joining{handle: r.record})
	m.expect("d", "e")
	r.judge(checker.Rules{Clean: true})
	if stats := m.stats(); stats.Gaps != 1 || stats.Missed != 3 {
		t.Errorf("%d gaps and %d missed, want 1 and 3", stats.Gaps, stats.Missed)
	}
}

func TestOffsetBeyondTheLogStartsOverWithAGap(t *testing.T) {
	r := shared(t, 1)
	r.publish("a", "b")
	r.commit(100, "")
	m := r.join(joining{})
	m.expect("a", "b")
	r.await("the commit", func() bool { offset, _ := r.committed(); return offset == 2 })
	if m.stats().Gaps != 1 {
		t.Errorf("%d gaps, want 1", m.stats().Gaps)
	}
}

func TestRecreatedTopicIsReadFromItsStart(t *testing.T) {
	r := shared(t, 1)
	m := r.join(joining{handle: r.record})
	r.send("a", "b")
	r.awaitWaiting(0)

	// The publisher recreates it, and fills it past the member's position.
	r.deleteTopic(r.topic.Name)
	r.await("the deletion", func() bool { return r.describe(r.topic.Name).ErrorCode != 0 || m.stats().Gaps > 0 })
	later := numbered("later", 10)
	r.send(later...)
	r.await("every message, and a gap", func() bool {
		return slices.Equal(slices.Compact(m.bodies()), append([]string{"a", "b"}, later...)) && m.stats().Gaps > 0
	})
	m.awaitHealth("")
	r.awaitWaiting(0)
	r.judge(checker.Rules{})
}

func TestNewPartitionsAreReadFromTheirStart(t *testing.T) {
	r := shared(t, 1)
	m := r.join(joining{opts: bus.SubscribeOptions{Start: bus.Latest}, handle: r.record})
	m.awaitOwning(1)
	res, err := (&kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: r.topic.Name, Count: 3}}}).
		RequestWith(t.Context(), r.peer)
	r.must(err)
	r.must(kerr.ErrorForCode(res.Topics[0].ErrorCode))
	r.await("the partitions", func() bool { return len(r.describe(r.topic.Name).Partitions) == 3 })
	r.check.Sent(r.check.Enter("", "one", "two")...)
	r.produce(&kgo.Record{Partition: 1, Value: []byte("one")}, &kgo.Record{Partition: 2, Value: []byte("two")})
	m.expect("one", "two")
	r.judge(checker.Rules{Clean: true})
}

func TestCompactedTopicRebuildsATableAndForgetsADeletedKey(t *testing.T) {
	r := shared(t, 1)
	r.topic.Compact, r.sub.Config.Compact = true, true
	r.declare()
	newest := map[string]checker.Message{}
	put := func(key, value string) {
		id := rand.Text()
		newest[key] = r.check.Enter(key, id)[0]
		r.check.Uncertain(newest[key]) // compaction may take it
		r.must(r.transport.Publish(t.Context(), []transports.Message{{Topic: r.topic.Name, ID: id, Key: key, Body: []byte(value), Tombstone: value == ""}}))
	}
	put("ann", "secret")
	for i := range 5 {
		put("bob", "version "+strconv.Itoa(i))
	}
	put("ann", "")
	// Another producer's last batch stays in the log, emptied.
	r.produce(&kgo.Record{Key: []byte("cat"), Value: []byte("version 0")})
	put("cat", "version 1")

	r.configure(r.topic.Name, "max.compaction.lag.ms=100", "min.cleanable.dirty.ratio=0.01")
	r.await("compaction", func() bool {
		put("clock", "tick") // a segment rolls only when it is written to
		log := values(r.records(r.topic.Name, func(all []*kgo.Record) bool { return slices.Contains(values(all), "tick") }))
		return !slices.Contains(log, "secret") && !slices.Contains(log, "version 0")
	})

	m := r.join(joining{opts: bus.SubscribeOptions{Tombstones: true}, handle: func(_ context.Context, m message) error {
		r.check.Handled("member", r.check.Find(m.ID))
		return nil
	}})
	r.awaitWaiting(0)
	r.check.Sent(slices.Collect(maps.Values(newest))...)
	r.judge(checker.Rules{Clean: true})
	table := map[string]string{}
	for _, msg := range m.messages() {
		if table[msg.Key] = string(msg.Data); msg.Tombstone {
			delete(table, msg.Key)
		}
	}
	if want := map[string]string{"bob": "version 4", "cat": "version 1", "clock": "tick"}; !maps.Equal(table, want) {
		t.Errorf("the table is %v, want %v", table, want)
	}
}

func TestForeignHeadersReachTheHandlerAndItsDeadLetter(t *testing.T) {
	r := shared(t, 1)
	r.declare()
	r.produce(&kgo.Record{Key: []byte("\xff"), Value: []byte("body"), Headers: []kgo.RecordHeader{
		{Key: "null"}, {Key: "twice", Value: []byte("1")}, {Key: "twice", Value: []byte("2")},
		{Key: "bytes", Value: []byte("\xff\x00")}, {Key: "", Value: []byte("nameless")}, {Key: transports.HeaderTime, Value: []byte("soon")},
	}}, &kgo.Record{Value: []byte("posing as marks"), Headers: []kgo.RecordHeader{{Key: "lanebus-marks", Value: []byte("1")}}})
	want := map[string]string{"null": "", "twice": "2", "bytes": "\xff\x00", "": "nameless"}
	r.join(joining{opts: bus.SubscribeOptions{ListenerCount: 1}, handle: func(_ context.Context, m message) error {
		if m.Key != "" && !maps.Equal(m.Headers, want) {
			t.Errorf("the handler got %q", m.Headers)
		}
		return handler.Permanent(errors.New("no"))
	}})
	r.awaitWaiting(0)
	letters := r.walk(all(transports.Keep))
	if len(letters) != 2 {
		t.Fatalf("%d dead letters, want 2", len(letters))
	}
	if got := transports.Revive(r.sub, letters[0]); !maps.Equal(got.Headers, want) || got.Key != "\xff" {
		t.Errorf("the dead letter has key %q and headers %q", got.Key, got.Headers)
	}
}

func TestMessageStaysUntilItsDeadLetterIsStored(t *testing.T) {
	r := shared(t, 1)
	m := r.join(joining{handle: func(context.Context, message) error { return handler.Permanent(errors.New(strings.Repeat("x", 1<<20))) }})
	r.publish("first")
	r.awaitWaiting(0)

	r.configure(r.sub.DeadLetters(), "max.message.bytes=1000")
	r.await("the broker to enforce the limit that it lists", func() bool {
		return errors.Is(r.transport.DeadLetter(t.Context(), r.sub, transports.Message{Body: make([]byte, 2000)}), transports.ErrInvalid)
	})
	big := r.messages("big")
	big[0].Body = make([]byte, transports.MaxBodyBytes)
	r.must(r.transport.Publish(t.Context(), big))
	r.check.Sent(r.check.Enter("big", "big")...)
	m.awaitHealth("dead letters cannot be stored")
	if got := r.waiting(); got != 1 {
		t.Fatalf("%d waiting, want 1", got)
	}

	r.deleteTopic(r.sub.DeadLetters())
	r.awaitWaiting(0)
	letters := r.walk(all(transports.Keep))
	if len(letters) != 1 || len(letters[0].Body) != transports.MaxBodyBytes {
		t.Fatalf("%d dead letters, want the big one whole", len(letters))
	}
	r.check.DeadLettered(r.check.Find(letters[0].ID))
	r.judge(checker.Rules{Clean: true})
	if got := r.setting(r.sub.DeadLetters(), "retention.ms"); got != "-1" {
		t.Errorf("the topic came back with a retention.ms of %s", got)
	}
}
