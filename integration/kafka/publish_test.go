package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	watermillkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	watermill "github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/internal/keyhash"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka"
)

const stored, refused, unknown = transports.Stored, transports.Refused, transports.Unknown

func TestKeysFollowTheTopicsPartitioner(t *testing.T) {
	r := shared(t, 5)
	partitioners := []transports.Partitioner{transports.Murmur2, transports.FNV1a, transports.CRC32}
	for _, r.sub.Config.Partitioner = range partitioners {
		r.publish(numbered(string(r.sub.Config.Partitioner)+":", 30)...)
	}
	for _, record := range r.records(r.topic.Name, atLeast(90)) {
		partitioner, _, _ := strings.Cut(string(record.Key), ":")
		if want := keyhash.Partition(transports.Partitioner(partitioner), string(record.Key), 5); int(record.Partition) != want {
			t.Errorf("%s is in partition %d, want %d", record.Key, record.Partition, want)
		}
	}
}

func TestMessagesWithNoKeyHaveANullKeyAndTakeTurns(t *testing.T) {
	r := shared(t, 4)
	r.publish("", "", "", "")
	used := map[int32]bool{}
	for _, record := range r.records(r.topic.Name, atLeast(4)) {
		if used[record.Partition] = true; record.Key != nil || record.Value == nil {
			t.Errorf("the key is %#v and the value %#v, want null and empty", record.Key, record.Value)
		}
	}
	if len(used) != 4 {
		t.Errorf("they went to %v", used)
	}
}

func TestOldMessageIsNotOldToRetention(t *testing.T) {
	r := shared(t, 1)
	msgs := r.messages("old")
	msgs[0].Time = time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC)
	before := time.Now().Truncate(time.Millisecond)
	r.must(r.transport.Publish(t.Context(), msgs))
	if stamp := r.records(r.topic.Name, atLeast(1))[0].Timestamp; stamp.Before(before) {
		t.Errorf("the record's timestamp is %v", stamp)
	}
	m := r.join(joining{})
	m.expect("old")
	if got := m.messages()[0]; !got.Time.Equal(msgs[0].Time) || got.Headers != nil {
		t.Errorf("delivered with time %v and headers %v", got.Time, got.Headers)
	}
}

func TestRecordThatTheBrokerRefusesFailsOnlyItselfAndItsKey(t *testing.T) {
	r := shared(t, 1)
	r.createTopic(r.topic.Name, 1, "max.message.bytes=2000", "cleanup.policy=compact")
	msgs := r.messages("a", "big", "b", "", "big", "c")
	msgs[1].Body = make([]byte, 5000)
	err := r.transport.Publish(t.Context(), msgs)
	r.wantFates(err, stored, refused, stored, refused, refused, stored)
	for i, result := range transports.Results(len(msgs), err) {
		if invalid := errors.Is(result.Err, transports.ErrInvalid); invalid != (i == 1 || i == 3) {
			t.Errorf("message %d: invalid is %v: %v", i, invalid, result.Err)
		}
	}
	// Together these are over the topic's limit too.
	later := numbered("later", 200)
	r.publish(later...)
	if got, want := values(r.records(r.topic.Name, atLeast(203))), append([]string{"a", "b", "c"}, later...); !slices.Equal(got, want) {
		t.Errorf("the log holds %q", got)
	}
}

func TestLostReplyIsRetriedWithoutADuplicate(t *testing.T) {
	r := shared(t, 1)
	link := proxy.New(t, r.url)
	transport := r.open(link.URL, nil)
	r.must(transport.Publish(t.Context(), r.messages("first")))

	// The client may first count the partitions or dial, and cannot send without those answers.
	drop := sync.OnceFunc(link.DropReplies)
	link.Enforce(proxy.KafkaPolicy{Answer: func(request kmsg.Request) kmsg.Response {
		if _, ok := request.(*kmsg.ProduceRequest); ok {
			drop()
		}
		return nil
	}})
	result := make(chan error, 1)
	go func() { result <- transport.Publish(t.Context(), r.messages("second")) }()
	r.records(r.topic.Name, atLeast(2))
	link.Heal()
	r.must(<-result)
	r.must(transport.Publish(t.Context(), r.messages("third")))
	if got := values(r.records(r.topic.Name, atLeast(3))); !slices.Equal(got, []string{"first", "second", "third"}) {
		t.Errorf("the log holds %q", got)
	}
}

func TestBlackHoledLinkMeetsDeadlinesWithExactFates(t *testing.T) {
	r := shared(t, 1)
	link := proxy.New(t, r.url)
	transport, closing := r.open(link.URL, nil), r.open(link.URL, nil)
	r.must(r.sendWith(t.Context(), transport, r.messages("first")))
	r.must(r.sendWith(t.Context(), closing, r.messages("second")))
	link.BlackHole()
	within := func(d time.Duration) context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), d)
		t.Cleanup(cancel)
		return ctx
	}

	// Only one batch is on its way at a time, so the second has not left.
	msgs := r.messages("sent", "queued")
	msgs[0].Body, msgs[1].Body = make([]byte, 900_000), make([]byte, 900_000)
	err := r.sendWith(within(2*time.Second), transport, msgs)
	r.wantError(err, context.DeadlineExceeded)
	r.wantFates(err, unknown, refused)
	r.wantError(transport.Ping(within(100*time.Millisecond)), context.DeadlineExceeded)
	r.wantError(transport.Declare(within(100*time.Millisecond), r.sub), context.DeadlineExceeded)

	result := make(chan error, 1)
	go func() { result <- r.sendWith(t.Context(), closing, r.messages("closed")) }()
	r.wantError(closing.Ping(within(100*time.Millisecond)), context.DeadlineExceeded)
	r.must(closing.Close())
	r.wantError(<-result, transports.ErrClosed)

	link.Heal()
	r.must(r.sendWith(t.Context(), transport, r.messages("last")))
	for _, record := range r.records(r.topic.Name, func(all []*kgo.Record) bool { return slices.Contains(values(all), "last") }) {
		if string(record.Key) == "queued" {
			t.Error("a refused message was stored")
		}
		r.check.Handled("reader", r.check.Find(string(record.Key)))
	}
	r.judge(checker.Rules{Clean: true})
}

func TestPublishGivesUpAfterItsTimeoutAndSaysWhy(t *testing.T) {
	r := shared(t, 1)
	r.declare()
	link := proxy.New(t, r.url)
	transport := r.open(link.URL+"?publish_timeout=10s", nil) // it also bounds the publishes that must succeed
	r.must(transport.Publish(t.Context(), r.messages("first")))
	link.Refuse()
	r.wantError(transport.Publish(t.Context(), r.messages("a")), context.DeadlineExceeded, "publish timeout", "127.0.0.1")
	link.Heal()
	r.must(transport.Publish(t.Context(), r.messages("b")))
}

func TestEveryCompressionAndTheOldestVersionWork(t *testing.T) {
	r := shared(t, 1)
	settings := []string{"compression=gzip", "compression=snappy", "compression=lz4", "compression=zstd", "version=2.1", "version=4.3.0"}
	for _, setting := range settings {
		r.must(r.open(r.url+"?"+setting, nil).Publish(t.Context(), r.messages(setting)))
	}
	for i, record := range r.records(r.topic.Name, atLeast(len(settings)))[:4] {
		if got := int(record.Attrs.CompressionType()); got != i+1 {
			t.Errorf("%s gave codec %d", record.Value, got)
		}
	}
	r.join(joining{url: r.url + "?version=2.1.0"}).expect(settings...)
	r.awaitWaiting(0)
}

// envelope is a team's own format, which can be made to refuse what it reads.
type envelope struct {
	watermillkafka.MarshalerUnmarshaler
	lenient bool
}

func (e envelope) Marshal(topic string, msg *watermill.Message) (*sarama.ProducerMessage, error) {
	msg.Payload = append([]byte("v1:"), msg.Payload...)
	return e.MarshalerUnmarshaler.Marshal(topic, msg)
}

func (e envelope) Unmarshal(record *sarama.ConsumerMessage) (*watermill.Message, error) {
	version, body, _ := bytes.Cut(record.Value, []byte(":"))
	if string(version) != "v1" && !e.lenient {
		return nil, errors.New("not an envelope")
	}
	record.Value = body
	return e.MarshalerUnmarshaler.Unmarshal(record)
}

func TestWatermillMarshalerShapesTheWire(t *testing.T) {
	r := shared(t, 1)
	format := envelope{MarshalerUnmarshaler: watermillkafka.NewWithPartitioningMarshaler(func(string, *watermill.Message) (string, error) { return "theirs", nil })}
	msgs := r.messages("ours", "keyless")
	msgs[1].Key = ""
	r.must(r.open(r.url, &kafka.Options{Marshaler: format}).Publish(t.Context(), msgs))
	records := r.records(r.topic.Name, atLeast(2))
	if string(records[0].Key) != "ours" || string(records[1].Key) != "theirs" || string(records[0].Value) != "v1:ours" {
		t.Errorf("the keys are %q and %q, the values %q", records[0].Key, records[1].Key, values(records))
	}

	r.produce(&kgo.Record{Value: []byte("v2:newer")})
	strict := r.join(joining{transport: &kafka.Options{Marshaler: format}})
	strict.expect("ours", "keyless")
	r.awaitWaiting(0)
	strict.stop()

	// What it refused is kept as it was, and is shown to it again after a redrive.
	if letters := r.walk(all(transports.Redrive)); len(letters) != 1 || string(letters[0].Body) != "v2:newer" {
		t.Fatalf("the dead letters are %+v", letters)
	}
	format.lenient = true
	r.join(joining{transport: &kafka.Options{Marshaler: format}}).expect("newer")
}

func TestNoRecordPassesTheFirstRefusalOfItsKey(t *testing.T) {
	r := shared(t, 1)
	r.createTopic(r.topic.Name, 1, "max.message.bytes=2000")
	// The client refuses the fourth before the broker refuses the second.
	msgs := r.messages("A", "A", "A", "A", "A", "B")
	msgs[1].Body, msgs[3].Body = make([]byte, 5000), make([]byte, 900_000)
	err := r.open(r.url+"?max_request_bytes=500000", nil).Publish(t.Context(), msgs)
	r.wantFates(err, stored, refused, refused, refused, refused, stored)
	if got := values(r.records(r.topic.Name, atLeast(2))); !slices.Equal(got, []string{"A", "B"}) {
		t.Errorf("the log holds %.100q", got)
	}
}
