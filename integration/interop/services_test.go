package interop_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

func eachNative(t *testing.T, test func(*testing.T, native)) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		t.Parallel()
		test(t, native{Broker: broker, keyMetadata: "customer"})
	})
}

func (n native) publish(t *testing.T, topic string, msgs []checker.Message) {
	t.Helper()
	n.publishWith(t, n.publisher(t), topic, msgs)
}

func (n native) publishWith(t *testing.T, publisher message.Publisher, topic string, msgs []checker.Message) {
	t.Helper()
	var batch []*message.Message
	for _, m := range msgs {
		body, err := json.Marshal(m)
		must(t, err)
		msg := message.NewMessage(m.ID, body)
		msg.Metadata.Set(n.keyMetadata, m.Key)
		middleware.SetCorrelationID("request-"+m.ID, msg)
		batch = append(batch, msg)
	}
	must(t, publisher.Publish(topic, batch...))
}

func TestWatermillServiceAndOursExchangeMessages(t *testing.T) {
	eachNative(t, func(t *testing.T, theirs native) {
		b, requests, replies := open(t, theirs.URL), numberedTopic(t), numberedTopic(t)
		replies.Type = func(checker.Message) string { return "test.Replied" }
		_, answers := theirs.subscribe(t, testenv.Name(t), replies.Name)
		must(t, requests.Subscribe(t.Context(), b, "ours", func(ctx context.Context, m handler.Message[checker.Message]) error {
			if m.ID != m.Data.ID || m.Headers["customer"] != m.Data.Key || theirs.Log && m.Key != m.Data.Key {
				t.Errorf("we got %+v", m)
			}
			return replies.PublishMessages(ctx, b, handler.Message[checker.Message]{
				Meta: handler.Meta{ID: "re-" + m.ID, Headers: map[string]string{"tenant": "größe"}}, Data: m.Data,
			})
		}, nil))
		run(t, b)

		ledger, sent := checker.New(), numbered(0, 50)
		theirs.publish(t, requests.Name, sent)
		ledger.Sent(sent...)
		for range sent {
			msg := receive(t, answers)
			m := decoded(t, msg)
			if msg.UUID != "re-"+m.ID || msg.Metadata.Get("tenant") != "größe" || middleware.MessageCorrelationID(msg) != "request-"+m.ID {
				t.Errorf("Watermill got %s with %v", msg.UUID, msg.Metadata)
			}
			ledger.Handled("watermill", m)
			msg.Ack()
		}
		// watermill-amqp sends no key, so there is no order to keep.
		ledger.Verify(t, checker.Rules{Clean: true, Unordered: !theirs.Log})
	})
}

func TestFNV1aPutsKeysWhereWatermillDoes(t *testing.T) {
	t.Parallel()
	theirs := native{Broker: testenv.Broker{URL: testenv.Kafka(t), Log: true}, keyMetadata: "customer"}
	topic := numberedTopic(t)
	topic.Partitioner = bus.FNV1a
	_, messages := theirs.subscribe(t, testenv.Name(t), topic.Name)
	var sent []checker.Message
	for n := range 100 {
		sent = append(sent, checker.Message{ID: fmt.Sprint(n), Key: fmt.Sprint("customer-", n)})
	}
	theirs.publish(t, topic.Name, sent)
	must(t, topic.Publish(t.Context(), open(t, theirs.URL), sent...))

	places := map[string]int32{}
	for range 2 * len(sent) {
		msg := receive(t, messages)
		key, _ := wmkafka.MessageKeyFromCtx(msg.Context())
		partition, _ := wmkafka.MessagePartitionFromCtx(msg.Context())
		if first, seen := places[string(key)]; seen && first != partition {
			t.Errorf("key %s is in partitions %d and %d", key, first, partition)
		}
		places[string(key)] = partition
		msg.Ack()
	}
	if len(places) != len(sent) {
		t.Fatalf("Watermill saw %d keys, want %d", len(places), len(sent))
	}
}

func takeOver(kafka bool, name string) *bus.SubscribeOptions {
	if kafka {
		return &bus.SubscribeOptions{GroupID: name} // Watermill's ConsumerGroup
	}
	return &bus.SubscribeOptions{Queue: name, Unordered: true} // Watermill's queue
}

func TestWeResumeWhereWatermillLeftOffAndItResumesAfterUs(t *testing.T) {
	eachNative(t, func(t *testing.T, theirs native) {
		topic, group, ledger := numberedTopic(t), testenv.Name(t), checker.New()
		send := func(from, to int) {
			theirs.publish(t, topic.Name, numbered(from, to))
			ledger.Sent(numbered(from, to)...)
		}
		handle := func(messages <-chan *message.Message, count int) {
			for range count {
				msg := receive(t, messages)
				ledger.Handled("watermill", decoded(t, msg))
				msg.Ack()
				receive(t, msg.Context().Done())
			}
		}

		subscriber, messages := theirs.subscribe(t, group, topic.Name)
		send(0, 100)
		handle(messages, 40)
		receive(t, messages) // it stops with one in hand
		must(t, subscriber.Close())

		b := open(t, theirs.URL)
		must(t, topic.Subscribe(t.Context(), b, "ours", func(_ context.Context, m handler.Message[checker.Message]) error {
			ledger.Handled("ours", m.Data)
			return nil
		}, takeOver(theirs.Log, group)))
		stop := run(t, b)
		testenv.Eventually(t, "the rest", ledger.Pending)
		stop()

		send(100, 120)
		_, messages = theirs.subscribe(t, group, topic.Name)
		handle(messages, 20)
		ledger.Verify(t, checker.Rules{Clean: true, Unordered: !theirs.Log})
	})
}

func TestRollingDeployFromWatermillLosesNothing(t *testing.T) {
	eachNative(t, func(t *testing.T, theirs native) {
		topic, group, ledger := numberedTopic(t), testenv.Name(t), checker.New()
		var byThem, byUs atomic.Int32
		subscriber, messages := theirs.subscribe(t, group, topic.Name)
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			for msg := range messages {
				var m checker.Message
				if json.Unmarshal(msg.Payload, &m) == nil { // else the checker finds it lost
					ledger.Handled("watermill", m)
					byThem.Add(1)
				}
				msg.Ack()
			}
		}()
		publisher, sent := theirs.publisher(t), 0
		sendUntilRisen := func(what string, counts ...*atomic.Int32) {
			for _, count := range counts {
				before := count.Load()
				testenv.Eventually(t, what, func() error {
					batch := numbered(sent, sent+10)
					sent += len(batch)
					theirs.publishWith(t, publisher, topic.Name, batch)
					if ledger.Sent(batch...); count.Load() == before {
						return errors.New("it handles nothing")
					}
					return nil
				})
			}
		}
		sendUntilRisen("Watermill alone", &byThem)

		b := open(t, theirs.URL)
		must(t, topic.Subscribe(t.Context(), b, "ours", func(_ context.Context, m handler.Message[checker.Message]) error {
			ledger.Handled("ours", m.Data)
			byUs.Add(1)
			return nil
		}, takeOver(theirs.Log, group)))
		run(t, b)
		sendUntilRisen("both side by side", &byUs, &byThem)

		must(t, subscriber.Close())
		receive(t, stopped)
		sendUntilRisen("us alone", &byUs)
		testenv.Eventually(t, "every message", ledger.Pending)
		// Watermill drops an acknowledgement that meets a rebalance, so repeats are allowed.
		ledger.Verify(t, checker.Rules{Unordered: !theirs.Log})
	})
}

func TestWatermillAMQPPublisherGivesAKeyInMetadata(t *testing.T) {
	t.Parallel()
	theirs := native{Broker: testenv.Broker{URL: testenv.RabbitMQ(t)}, keyMetadata: transports.HeaderKey}
	b, topic, ledger := open(t, theirs.URL), numberedTopic(t), checker.New()
	must(t, topic.Subscribe(t.Context(), b, "ours", func(_ context.Context, m handler.Message[checker.Message]) error {
		if m.Data.Seq < 10 && m.Attempt == 1 {
			return errors.New("each key's first message is late")
		}
		ledger.Handled("ours", m.Data)
		return nil
	}, nil))
	theirs.publish(t, topic.Name, numbered(0, 50))
	ledger.Sent(numbered(0, 50)...)
	run(t, b)
	testenv.Eventually(t, "every message", ledger.Pending)
	ledger.Verify(t, checker.Rules{Clean: true})
}
