// Package events_test checks public events on the real brokers, with raw
// clients on the other side.
package events_test

import (
	"context"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

const patience = 90 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing arrived")
	}
	return value
}

// frame is a message as a raw client sees it.
type frame struct {
	contentType string // AMQP's property, or Kafka's header
	headers     map[string]any
	body        string
	null        bool // on Kafka, the value is null
}

// stranger is a raw client on one topic, which must exist.
type stranger interface {
	send(frame)
	next() frame
}

func newStranger(t *testing.T, broker testenv.Broker, topic string) stranger {
	t.Helper()
	if broker.Log {
		client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(servers.KafkaHosts(broker.URL), ",")...),
			kgo.ConsumeTopics(topic), kgo.DefaultProduceTopic(topic), kgo.DisableClientMetrics())
		must(t, err)
		t.Cleanup(client.Close)
		return kafkaStranger{t, client}
	}
	connection, err := amqp.Dial(broker.URL)
	must(t, err)
	t.Cleanup(func() { must(t, connection.Close()) })
	channel, err := connection.Channel()
	must(t, err)
	queue, err := channel.QueueDeclare("", false, true, true, false, nil)
	must(t, err)
	must(t, channel.QueueBind(queue.Name, "", topic, false, nil))
	deliveries, err := channel.Consume(queue.Name, "", true, true, false, false, nil)
	must(t, err)
	return amqpStranger{t, channel, topic, deliveries}
}

type kafkaStranger struct {
	t      *testing.T
	client *kgo.Client
}

func (k kafkaStranger) send(f frame) {
	record := &kgo.Record{Value: []byte(f.body), Headers: []kgo.RecordHeader{{Key: "content-type", Value: []byte(f.contentType)}}}
	if f.null {
		record.Value = nil
	}
	for name, value := range f.headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value.(string))})
	}
	must(k.t, k.client.ProduceSync(k.t.Context(), record).FirstErr())
}

func (k kafkaStranger) nextRecord() *kgo.Record {
	ctx, cancel := context.WithTimeout(k.t.Context(), patience)
	defer cancel()
	fetches := k.client.PollRecords(ctx, 1)
	must(k.t, fetches.Err())
	return fetches.Records()[0]
}

func (k kafkaStranger) next() frame {
	record := k.nextRecord()
	f := frame{headers: map[string]any{}, body: string(record.Value)}
	for _, header := range record.Headers {
		if header.Key == "content-type" {
			f.contentType = string(header.Value)
		} else {
			f.headers[header.Key] = string(header.Value)
		}
	}
	return f
}

type amqpStranger struct {
	t          *testing.T
	channel    *amqp.Channel
	exchange   string
	deliveries <-chan amqp.Delivery
}

func (a amqpStranger) send(f frame) {
	must(a.t, a.channel.Publish(a.exchange, "", false, false, amqp.Publishing{ContentType: f.contentType, Headers: f.headers, Body: []byte(f.body)}))
}

func (a amqpStranger) next() frame {
	delivery := receive(a.t, a.deliveries)
	return frame{contentType: delivery.ContentType, headers: delivery.Headers, body: string(delivery.Body)}
}
