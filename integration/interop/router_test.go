package interop_test

import (
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/watermill"
)

func TestRouterOverABusKeepsOrderThroughNacksAndCutLinks(t *testing.T) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		t.Parallel()
		link, ledger := proxy.New(t, broker.URL), checker.New()
		b, first, second := open(t, link.URL), numberedTopic(t), testenv.Name(t)
		subscriber := watermill.NewSubscriber(b, "router", &watermill.SubscriberOptions{Bus: quiet})
		router, err := message.NewRouter(message.RouterConfig{}, nil)
		must(t, err)
		router.AddMiddleware(middleware.CorrelationID, middleware.Recoverer)

		var calls, cuts atomic.Int32
		router.AddHandler("forward", first.Name, subscriber, second, watermill.NewPublisher(b, nil), func(msg *message.Message) ([]*message.Message, error) {
			switch n := calls.Add(1); {
			case n == 100, n == 200:
				link.Cut()
				cuts.Add(1)
			case n%13 == 0:
				return nil, errors.New("try again")
			}
			return []*message.Message{msg.Copy()}, nil
		})
		router.AddConsumerHandler("record", second, subscriber, func(msg *message.Message) error {
			var m checker.Message
			if err := json.Unmarshal(msg.Payload, &m); err != nil || msg.Metadata.Get(transports.HeaderKey) != m.Key {
				t.Errorf("got %s with %v", msg.Payload, msg.Metadata)
			}
			ledger.Handled("router", m)
			return nil
		})
		stopped := make(chan error, 1)
		go func() { stopped <- router.Run(t.Context()) }()
		receive(t, router.Running())

		must(t, first.Publish(t.Context(), open(t, broker.URL), numbered(0, 300)...))
		ledger.Sent(numbered(0, 300)...)
		testenv.Eventually(t, "every message", ledger.Pending)
		testenv.Eventually(t, "health", func() error { return subscriber.Health(t.Context()) })
		must(t, errors.Join(router.Close(), subscriber.Close(), receive(t, stopped)))
		if ledger.Verify(t, checker.Rules{}); cuts.Load() != 2 {
			t.Fatalf("the link was cut %d times", cuts.Load())
		}
	})
}
