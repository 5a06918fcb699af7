package outbox_test

import (
	"log/slog"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

// limitKafkaTopic sets the size of the largest record that a topic takes.
func limitKafkaTopic(t *testing.T, url, topic, bytes string) {
	testenv.Eventually(t, "the topic's limit to be set", func() error {
		return servers.WithKafka(url, func(client *kgo.Client) error {
			res, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "max.message.bytes", Value: &bytes}},
			}}}).RequestWith(t.Context(), client)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(res.Resources[0].ErrorCode)
		})
	})
}

// relayUnderALimit relays to a broker that takes no large header, until lift.
func relayUnderALimit(t *testing.T, broker testenv.Broker, s *service, flow *pipeline) (lift func()) {
	if broker.Log {
		must(t, servers.WithKafka(broker.URL, func(client *kgo.Client) error {
			res, err := (&kmsg.CreateTopicsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{{
				Topic: flow.topic.Name, NumPartitions: 1, ReplicationFactor: 1,
				Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "max.message.bytes", Value: new("2000")}},
			}}}).RequestWith(t.Context(), client)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(res.Topics[0].ErrorCode)
		}))
		s.relay(flow.bus)
		return func() { limitKafkaTopic(t, broker.URL, flow.topic.Name, "1000000") }
	}
	// RabbitMQ's limits are the whole node's, but a connection can agree on a smaller frame.
	quiet := slog.New(slog.DiscardHandler)
	narrow := got(rabbitmq.Open(t.Context(), broker.URL, &rabbitmq.Options{Logger: quiet, Configure: func(c *amqp.Config) { c.FrameSize = 8192 }}))(t)
	t.Cleanup(func() { narrow.Close() })
	b := got(bus.New(narrow, &bus.Options{Logger: quiet}))(t)
	t.Cleanup(func() { b.Close() })
	stop := s.relay(b)
	return func() {
		stop()
		s.relay(flow.bus)
	}
}

func TestARowOverTheBrokersLimitParksOnlyItsKeyUntilItIsDroppedOrRetried(t *testing.T) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		s, flow := newPlace(t, nativePgx).open(t, outbox.Options{}), newPipeline(t, broker.URL)
		flow.topic.Partitions = 1
		lift := relayUnderALimit(t, broker, s, flow)
		flow.subscribe(acknowledge)
		park := func(key, otherKey string) (first, second checker.Message) {
			first, second = checker.Message{Key: key, Seq: 1}, checker.Message{Key: key, Seq: 2}
			other, large := checker.Message{Key: otherKey, Seq: 1}, handler.Meta{Headers: map[string]string{"large": strings.Repeat("x", 20_000)}}
			must(t, s.try(func(tx database.Tx) error {
				return flow.topic.PublishMessages(t.Context(), s.tx(tx), []handler.Message[checker.Message]{{Meta: large, Data: first}, {Data: second}, {Data: other}}...)
			}))
			flow.Sent(other)
			status := s.await("a parked key", func(s outbox.Status) bool { return s.ParkedKeys == 1 && s.Pending == 2 })
			equal(t, "the parked key", status.Parked[0].Key, key)
			testenv.Eventually(t, "the other key", flow.Pending)
			flow.Verify(t, checker.Rules{Clean: true}) // the second would count as never sent
			return first, second
		}

		_, behind := park("A", "B")
		flow.Sent(behind)
		equal(t, "dropped", got(s.Drop(t.Context(), outbox.Filter{All: true}))(t), 1)
		flow.verify(s, checker.Rules{Clean: true})

		flow.Sent(park("C", "D"))
		lift()
		s.await("a retry to get through", func(status outbox.Status) bool { // Kafka applies a setting a moment after it accepts it
			got(s.Retry(t.Context(), outbox.Filter{Topic: flow.topic.Name, Key: "C"}))(t)
			return status.Pending == 0
		})
		flow.verify(s, checker.Rules{Clean: true})
	})
}
