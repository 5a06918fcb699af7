// Package interop_test runs Lanebus beside Watermill and Kafka's Java tools, on
// the real servers.
package interop_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	wm "github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	_ "github.com/lanebus/lanebus/transports/kafka"
	_ "github.com/lanebus/lanebus/transports/rabbitmq"
)

const waitTimeout = 90 * time.Second

var quiet = bus.Options{Logger: slog.New(slog.DiscardHandler)}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, url string) *bus.Bus {
	t.Helper()
	b, err := bus.Open(t.Context(), url, &quiet)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	return b
}

// run runs b until the test ends, or until the returned clean stop.
func run(t *testing.T, b *bus.Bus) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- b.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must(t, <-done)
	})
	t.Cleanup(stop)
	return stop
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(waitTimeout):
		t.Fatal("nothing arrived")
	}
	return value
}

func numberedTopic(t *testing.T) bus.Topic[checker.Message] {
	return bus.Topic[checker.Message]{Name: testenv.Name(t), Key: func(m checker.Message) string { return m.Key }}
}

// numbered returns the messages from (inclusive) to (exclusive), over ten keys.
func numbered(from, to int) (msgs []checker.Message) {
	for n := from; n < to; n++ {
		msgs = append(msgs, checker.Message{ID: fmt.Sprint("m-", n), Key: fmt.Sprint("k-", n%10), Seq: n})
	}
	return msgs
}

func decoded(t *testing.T, msg *message.Message) (m checker.Message) {
	t.Helper()
	must(t, json.Unmarshal(msg.Payload, &m))
	return m
}

// native is Watermill's own Pub/Sub for a broker, configured as its manual says.
type native struct {
	testenv.Broker
	keyMetadata string // where Kafka's publisher finds the key
}

func (n native) amqpConfig(group string) wmamqp.Config {
	config := wmamqp.NewDurablePubSubConfig(n.URL, wmamqp.GenerateQueueNameConstant(group))
	config.Publish.ConfirmDelivery = true
	return config
}

func (n native) hosts() []string { return strings.Split(servers.KafkaHosts(n.URL), ",") }

func (n native) publisher(t *testing.T) (publisher message.Publisher) {
	t.Helper()
	var err error
	if n.Log {
		config := wmkafka.DefaultSaramaSyncPublisherConfig()
		config.Version, config.Producer.RequiredAcks = sarama.V3_6_0_0, sarama.WaitForAll
		publisher, err = wmkafka.NewPublisher(wmkafka.PublisherConfig{
			Brokers: n.hosts(), OverwriteSaramaConfig: config,
			Marshaler: wmkafka.NewWithPartitioningMarshaler(func(_ string, msg *message.Message) (string, error) {
				return msg.Metadata.Get(n.keyMetadata), nil
			}),
		}, nil)
	} else {
		publisher, err = wmamqp.NewPublisher(n.amqpConfig(""), wm.NopLogger{})
	}
	must(t, err)
	t.Cleanup(func() { _ = publisher.Close() }) // a mounted one is closed already
	return publisher
}

func (n native) subscriber(group string) (message.Subscriber, error) {
	if !n.Log {
		return wmamqp.NewSubscriber(n.amqpConfig(group), wm.NopLogger{})
	}
	config := wmkafka.DefaultSaramaSubscriberConfig()
	config.Version, config.Consumer.Offsets.Initial = sarama.V3_6_0_0, sarama.OffsetOldest
	return wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
		Brokers: n.hosts(), OverwriteSaramaConfig: config, ConsumerGroup: group, Unmarshaler: wmkafka.DefaultMarshaler{},
		InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: 4, ReplicationFactor: 1},
	}, nil)
}

// subscribe returns once what is published to topic is kept for group.
func (n native) subscribe(t *testing.T, group, topic string) (message.Subscriber, <-chan *message.Message) {
	t.Helper()
	subscriber, err := n.subscriber(group)
	must(t, err)
	t.Cleanup(func() { must(t, subscriber.Close()) })
	must(t, subscriber.(message.SubscribeInitializer).SubscribeInitialize(topic))
	messages, err := subscriber.Subscribe(t.Context(), topic)
	must(t, err)
	return subscriber, messages
}
