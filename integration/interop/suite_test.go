package interop_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports/watermill"
)

// The full size is behind the chaos tag.
func TestWatermillsSuitePassesOverABus(t *testing.T) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		t.Parallel()
		runSuite(t, broker, true)
	})
}

// ownedSubscriber closes its bus too, as the suite expects of a Pub/Sub's
// connection, so that dozens of them do not pile up.
type ownedSubscriber struct {
	*watermill.Subscriber
	bus *bus.Bus
}

func (s ownedSubscriber) Close() error {
	if err := s.Subscriber.Close(); err != nil {
		return err
	}
	return s.bus.Close()
}

func suiteFeatures(t *testing.T, short bool) tests.Features {
	prefix := testenv.Name(t)
	return tests.Features{
		ConsumerGroups: true, GuaranteedOrder: true, Persistent: true, ForceShort: short,
		GenerateTopicFunc: func(test tests.TestContext) string { return prefix + "-" + string(test.TestID) },
	}
}

func suitePubSub(url string, publishing *bus.Bus) tests.ConsumerGroupPubSubConstructor {
	settings := func(string) bus.Topic[[]byte] { return bus.Topic[[]byte]{Partitions: 2} }
	return func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
		b := open(t, url)
		subscriber := watermill.NewSubscriber(b, group, &watermill.SubscriberOptions{
			Bus: quiet, Topic: settings,
			// The suite nacks one message a hundred times in a row.
			Subscribe: bus.SubscribeOptions{Retry: bus.Retry{Delay: time.Millisecond, MaxDelay: 5 * time.Millisecond}},
		})
		t.Cleanup(func() { must(t, subscriber.Close()) })
		// The suite expects order among messages with equal payloads.
		return watermill.NewPublisher(publishing, &watermill.PublisherOptions{
			Topic: settings, Key: func(_ string, msg *message.Message) string { return string(msg.Payload) },
		}), ownedSubscriber{subscriber, b}
	}
}

func runSuite(t *testing.T, broker testenv.Broker, short bool) {
	features, inGroup := suiteFeatures(t, short), suitePubSub(broker.URL, open(t, broker.URL))
	tests.TestPubSub(t, features, func(t *testing.T) (message.Publisher, message.Subscriber) { return inGroup(t, "suite") }, inGroup)
	if !broker.Log {
		return
	}
	// This one needs each subscriber in a group of its own, and the others one group.
	t.Run("NewGroupReceivesOldMessages", func(t *testing.T) {
		t.Parallel()
		features.NewSubscriberReceivesOldMessages = true
		tests.TestNewSubscriberReceivesOldMessages(t, tests.TestContext{TestID: tests.NewTestID(), Features: features},
			func(t *testing.T) (message.Publisher, message.Subscriber) { return inGroup(t, testenv.Name(t)) })
	})
}
