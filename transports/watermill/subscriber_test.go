package watermill_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/memory"
	"github.com/lanebus/lanebus/transports/watermill"
)

// Watermill's own suite runs on the real brokers, in integration/interop.

func subscribe(t *testing.T, b *bus.Bus, opts bus.SubscribeOptions) (*watermill.Subscriber, <-chan *message.Message) {
	t.Helper()
	subscriber := watermill.NewSubscriber(b, "sub", &watermill.SubscriberOptions{Subscribe: opts, Bus: quiet})
	t.Cleanup(func() { must(t, subscriber.Close()) })
	messages, err := subscriber.Subscribe(t.Context(), steps.Name)
	must(t, err)
	return subscriber, messages
}

// next returns the next message, which must hold want; "" wants none for an hour.
func next(t *testing.T, messages <-chan *message.Message, want string) (msg *message.Message) {
	t.Helper()
	var got string
	select {
	case msg = <-messages:
		got = string(msg.Payload)
	case <-time.After(time.Hour):
	}
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
	return msg
}

func TestNackedMessageComesBackForEverAndOnlyItsKeyWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBus(t, memory.New(nil))
		_, messages := subscribe(t, b, bus.SubscribeOptions{})
		must(t, steps.Publish(t.Context(), b, []byte("a1"), []byte("a2")))
		for range 20 {
			next(t, messages, "a1").Nack()
		}
		a1 := next(t, messages, "a1")
		must(t, steps.Publish(t.Context(), b, []byte("b1")))
		next(t, messages, "b1").Ack()
		next(t, messages, "")
		a1.Ack()
		next(t, messages, "a2").Ack()
	})
}

func TestNacksEndInADeadLetterIfAttemptsAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBus(t, memory.New(nil))
		subscriber, messages := subscribe(t, b, bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 2}})
		dead, err := subscriber.Subscribe(t.Context(), deadSteps.Name)
		must(t, err)
		must(t, steps.Publish(t.Context(), b, []byte("a1")))
		next(t, messages, "a1").Nack()
		next(t, messages, "a1").Nack()
		if letter := next(t, dead, "a1"); letter.Metadata.Get(transports.HeaderDeadAttempts) != "2" {
			t.Fatalf("the metadata is %v", letter.Metadata)
		}
	})
}

func TestKeyWaitsForAReceiverThatOutlivesItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBus(t, memory.New(nil))
		subscriber, messages := subscribe(t, b, bus.SubscribeOptions{Timeout: time.Second})
		must(t, steps.Publish(t.Context(), b, []byte("a1"), []byte("a2")))
		a1 := next(t, messages, "a1")
		next(t, messages, "")
		wantError(t, a1.Context().Err(), context.DeadlineExceeded, "")
		wantError(t, subscriber.Health(t.Context()), nil, "ignores its timeout")
		a1.Ack()
		next(t, messages, "a2").Ack()
	})
}

func TestCloseWaitsForWhatIsOutAndRepeatsOnlyTheUnanswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBus(t, memory.New(nil))
		subscriber, messages := subscribe(t, b, bus.SubscribeOptions{})
		must(t, steps.Publish(t.Context(), b, []byte("a1")))
		slow := next(t, messages, "a1")
		must(t, steps.Publish(t.Context(), b, []byte("b1")))
		unanswered := next(t, messages, "b1")
		time.AfterFunc(5*time.Second, func() {
			if slow.Context().Err() == nil {
				slow.Ack()
			}
		})
		must(t, subscriber.Close())
		if _, open := <-messages; open || unanswered.Context().Err() == nil {
			t.Fatal("the subscription outlived Close")
		}
		_, err := subscriber.Subscribe(t.Context(), steps.Name)
		wantError(t, err, bus.ErrClosed, "")

		_, messages = subscribe(t, b, bus.SubscribeOptions{})
		next(t, messages, "b1").Ack()
		next(t, messages, "")
	})
}

func TestClosingTheBusClosesTheChannel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBus(t, memory.New(nil))
		_, messages := subscribe(t, b, bus.SubscribeOptions{})
		must(t, b.Close())
		if _, open := <-messages; open {
			t.Fatal("a message arrived")
		}
	})
}

func TestReceivedEventCanBeRepublishedWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBus(t, memory.New(nil))
		_, messages := subscribe(t, b, bus.SubscribeOptions{})
		must(t, steps.PublishMessages(t.Context(), b, handler.Message[[]byte]{
			Meta: handler.Meta{ID: "e-1", Type: "placed", SchemaVersion: 3, CorrelationID: "c"}, Data: []byte("a1"),
		}))
		msg := next(t, messages, "a1")
		msg.Ack()
		<-msg.Context().Done()

		var got handler.Message[[]byte]
		must(t, watermill.NewPublisher(bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) (err error) {
			must(t, ctx.Err())
			must(t, transports.Check(msgs))
			got, err = bus.Unpack(msgs[0])
			return err
		}), nil).Publish("poison", msg))
		if got.ID != "e-1" || got.Key != "a" || got.Type != "placed" || got.SchemaVersion != 3 || got.CorrelationID != "c" || got.Topic != "poison" {
			t.Fatalf("got %+v", got.Meta)
		}
	})
}

func TestPublisherAppliesTheTopicsSettings(t *testing.T) {
	b := newBus(t, memory.New(&memory.Options{Queue: true}))
	msg := message.NewMessage("m-1", nil)
	wantError(t, watermill.NewPublisher(b, nil).Publish("news", msg), bus.ErrNoSubscribers, "")
	wantError(t, watermill.NewPublisher(b, nil).Publish("news", msg, nil), bus.ErrInvalid, "message 1 is nil")
	must(t, watermill.NewPublisher(b, &watermill.PublisherOptions{
		Topic: func(string) bus.Topic[[]byte] { return bus.Topic[[]byte]{AllowNoSubscribers: true} },
	}).Publish("news", msg))
}
