package rabbitmq_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

func TestExactlyThePublishesWithNoSubscriptionFail(t *testing.T) {
	t.Parallel()
	transport := connect(t, testenv.RabbitMQ(t), nil)
	sub := declared(t, transport, 2)
	topics := [2]string{sub.Topic, testenv.Name(t)}
	var publishers sync.WaitGroup
	audit := newAudit(t)
	for i := range 1000 {
		publishers.Go(func() {
			err := audit.publish(transport, []transports.Message{{Topic: topics[i%2], ID: "same"}})
			refused := errors.Is(err, transports.ErrNoSubscribers) && transports.Results(1, err)[0].Fate == transports.Refused
			if i%2 == 0 && err != nil || i%2 == 1 && !refused {
				t.Errorf("publish %d: %v", i, err)
			}
		})
	}
	publishers.Wait()
	awaitWaiting(t, transport, sub, 500)
	collect(t, transport, sub.Topic, audit.options())
	audit.verify(checker.Rules{Clean: true})
}

// routedExchange makes a direct exchange that routes the key "kept" to a queue.
func routedExchange(t *testing.T, ch *amqp.Channel, queueArgs amqp.Table) (name string) {
	t.Helper()
	name = testenv.Name(t)
	must(t, ch.ExchangeDeclare(name, amqp.ExchangeDirect, true, false, false, false, nil))
	_, err := ch.QueueDeclare(name, true, false, false, false, queueArgs)
	must(t, err)
	must(t, ch.QueueBind(name, "kept", name, false, nil))
	return name
}

func TestReturnsFindTheirMessagesAmongEqualIDsOnOneChannel(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	ch := rawChannel(t, url)
	exchange := routedExchange(t, ch, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
	configs := []*transports.TopicConfig{
		{Exchange: exchange, RoutingKey: "kept"},
		{Exchange: exchange, RoutingKey: "astray", AllowNoSubscribers: true},
		{Exchange: exchange, RoutingKey: "astray"},
	}
	transport := connect(t, url, nil)
	var publishers sync.WaitGroup
	for p := range 8 {
		publishers.Go(func() {
			msgs := make([]transports.Message, 300)
			for i := range msgs {
				msgs[i] = transports.Message{Topic: "any", ID: "same", Body: []byte("same"), Config: configs[(i+p)%3]}
			}
			for i, result := range transports.Results(len(msgs), transport.Publish(t.Context(), msgs)) {
				if returned := msgs[i].Config == configs[2]; returned != errors.Is(result.Err, transports.ErrNoSubscribers) || !returned && result.Err != nil {
					t.Errorf("message %d of publisher %d, to %+v: %+v", i, p, *msgs[i].Config, result)
					return
				}
			}
		})
	}
	publishers.Wait()
	q, err := ch.QueueDeclarePassive(exchange, true, false, false, false, nil)
	if must(t, err); q.Messages != 800 {
		t.Errorf("%d messages are stored, want 800", q.Messages)
	}
}

func TestNackedMessagesAreUnknownAndTheRestAreStored(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	exchange := routedExchange(t, rawChannel(t, url), amqp.Table{amqp.QueueMaxLenArg: 10, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish})
	msgs := numbered("any", 100)
	for i := range msgs {
		msgs[i].Config = &transports.TopicConfig{Exchange: exchange, RoutingKey: "kept"}
	}
	for i, result := range transports.Results(len(msgs), connect(t, url, nil).Publish(t.Context(), msgs)) {
		if i < 10 && result.Fate != transports.Stored || i >= 10 && result.Fate != transports.Unknown {
			t.Errorf("message %d for a queue of 10: %+v", i, result)
		}
	}
}

func TestMissingExchangeFailsOnlyItsOwnMessages(t *testing.T) {
	t.Parallel()
	transport := connect(t, testenv.RabbitMQ(t), nil)
	sub := declared(t, transport, 1)
	msgs := numbered(sub.Topic, 3)
	msgs[1].Config = &transports.TopicConfig{Exchange: testenv.Name(t)}
	results := transports.Results(3, transport.Publish(t.Context(), msgs))
	wantError(t, results[1].Err, transports.ErrNotFound, msgs[1].Config.Exchange)
	if results[0].Err != nil || results[1].Fate != transports.Refused || results[2].Err != nil {
		t.Errorf("got %+v", results)
	}
}

func TestPublishRecreatesADeletedTopic(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	transport, ch := connect(t, url, nil), rawChannel(t, url)
	sub := declared(t, transport, 1)
	must(t, transport.Publish(t.Context(), numbered(sub.Topic, 1)))
	must(t, ch.ExchangeDelete(sub.Topic, false, false))
	wantError(t, transport.Publish(t.Context(), numbered(sub.Topic, 1)), transports.ErrNoSubscribers)
	must(t, ch.ExchangeDeclarePassive(sub.Topic, amqp.ExchangeFanout, true, false, false, false, nil))
}

func TestMoreTopicsThanChannels(t *testing.T) {
	t.Parallel()
	transport := connect(t, testenv.RabbitMQ(t), &rabbitmq.Options{Configure: func(c *amqp.Config) { c.ChannelMax = 160 }})
	stem, config := testenv.Name(t), &transports.TopicConfig{AllowNoSubscribers: true}
	for i := range 400 {
		must(t, transport.Publish(t.Context(), []transports.Message{{Topic: stem + strconv.Itoa(i%200), Config: config}}))
	}
	var batch []transports.Message
	for i := range 280 { // it comes back to channels that it opened long before
		batch = append(batch, transports.Message{Topic: stem + strconv.Itoa(i%140), Config: config})
	}
	must(t, transport.Publish(t.Context(), batch))
}

func TestHeadersThatTheBrokerActsOnTravelAsText(t *testing.T) {
	t.Parallel()
	transport, topic := connect(t, testenv.RabbitMQ(t), nil), testenv.Name(t)
	_, got := collect(t, transport, topic, nil)
	headers := map[string]string{
		"CC": "a@example.com", "BCC": "3", "x-death": "none", "x-delivery-count": "many",
		"x-first-death-queue": "q", "x-request-id": "r", "x-delay": "soon", "x-stream-filter-value": "v", "x-priority": "high",
	}
	msgs := numbered(topic, 3)
	msgs[1].Headers = headers
	must(t, transport.Publish(t.Context(), msgs))
	for range msgs {
		if m := next(t, got); m.ID == "1" && !maps.Equal(m.Headers, headers) {
			t.Errorf("got headers %v, want %v", m.Headers, headers)
		}
	}
}

func TestWhatWasWrittenIsUnknownAndWhatWasNotIsRefused(t *testing.T) {
	t.Parallel()
	network := proxy.New(t, testenv.RabbitMQ(t))
	transport := connect(t, network.URL, nil)
	sub := declared(t, transport, 1)
	must(t, transport.Publish(t.Context(), numbered(sub.Topic, 1)))

	network.BlackHole()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	msgs := bulky(sub.Topic, 100)
	err := transport.Publish(ctx, msgs)
	wantError(t, err, context.DeadlineExceeded)
	results := transports.Results(len(msgs), err)
	written := slices.IndexFunc(results, func(r transports.Result) bool { return r.Fate != transports.Unknown })
	if written <= 0 || slices.ContainsFunc(results[written:], func(r transports.Result) bool { return r.Fate != transports.Refused }) {
		t.Fatalf("want unknown messages and then refused ones, got %v", err)
	}

	network.Heal()
	must(t, transport.Publish(t.Context(), numbered(sub.Topic, 1)))
	awaitWaiting(t, transport, sub, written+2)
}

// bulky messages soon fill every buffer on the way to the broker.
func bulky(topic string, n int) []transports.Message {
	return slices.Repeat([]transports.Message{{Topic: topic, Body: make([]byte, 500_000)}}, n)
}

func TestTopicOnAnExistingExchangeAndSubscriptionOnAnExistingQueue(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	ch := rawChannel(t, url)
	existing := routedExchange(t, ch, nil)
	topic := bus.Topic[[]byte]{Name: testenv.Name(t), Exchange: existing, RoutingKey: "kept"}
	transport := connect(t, url, nil)
	onQueue, fromQueue := collect(t, transport, topic.Name, &bus.SubscribeOptions{Queue: existing})
	own := transports.Subscription{Topic: topic.Name, Name: "own", Config: transports.TopicConfig{Partitions: 2, Exchange: existing, RoutingKey: "kept"}}
	must(t, transport.Declare(t.Context(), own))

	must(t, topic.Publish(t.Context(), onQueue, []byte("hello")))
	if m := next(t, fromQueue); string(m.Data) != "hello" {
		t.Errorf("got %q", m.Data)
	}
	awaitWaiting(t, transport, own, 1)

	missing := transports.Subscription{Topic: topic.Name, Name: "other", Queue: testenv.Name(t)}
	wantError(t, transport.Declare(t.Context(), missing), transports.ErrNotFound, missing.Queue)
	if ch.ExchangeDeclarePassive(topic.Name, amqp.ExchangeFanout, true, false, false, false, nil) == nil {
		t.Error("the topic got an exchange of its own")
	}
}
