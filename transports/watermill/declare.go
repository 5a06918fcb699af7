package watermill

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanebus/lanebus/transports"
)

// deadLetterKeeper names the subscription that holds dead letters for whoever
// comes to read them. Backends have made queues with it, so it is permanent.
const deadLetterKeeper = "dead-letters"

type consumerKey struct{ topic, name string }

// consumer is what a declared subscription holds until the transport closes.
// Its mutex is held across calls into the backend, so take it inside call only.
type consumer struct {
	mu sync.Mutex

	// keeper creates the dead-letter store, on a backend that can.
	keeper message.SubscribeInitializer

	// On any other, only a live subscriber makes a subscription exist.
	standing *tracked
	messages <-chan *message.Message
}

func (t *Transport) consumer(sub transports.Subscription) *consumer {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := consumerKey{sub.Topic, sub.Name}
	if t.consumers[key] == nil {
		t.consumers[key] = &consumer{}
	}
	return t.consumers[key]
}

// keeps reports whether a message published to topic is sure to be kept.
func (t *Transport) keeps(topic string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.backend.History || t.subscribed[topic]
}

// Declare implements [transports.Transport].
func (t *Transport) Declare(ctx context.Context, sub transports.Subscription) error {
	if err := t.checkSubscription(sub); err != nil {
		return err
	}
	a := t.consumer(sub)
	if _, err := t.call(ctx, func() error { return t.declare(a, sub) }); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subscribed[sub.Topic] = true
	return nil
}

func (t *Transport) checkSubscription(sub transports.Subscription) error {
	faults := []error{checkTopicConfig(sub.Topic, sub.Config)}
	refuse := func(asked bool, reason string) {
		if asked {
			faults = append(faults, unsupported("%s", reason))
		}
	}
	refuse(t.newSubscriber == nil, "the transport has no SubscriberFunc, so it only publishes")
	refuse(!sub.Unordered && !t.backend.Ordered, "the backend is not stated to keep a key's order: set Unordered on the subscription, or Backend.Ordered if it does")
	refuse(sub.Start == transports.Earliest && !t.backend.History, "Start is Earliest, and the backend has no History")
	refuse(sub.Start == transports.Latest && t.backend.History, "Start is Latest, and a backend with History starts at the oldest message")
	refuse(!sub.StartTime.IsZero(), "a Watermill subscriber cannot start at a time")
	refuse(sub.Queue != "", "Queue is set: name the queue in the backend's own configuration")
	return errors.Join(faults...)
}

func (t *Transport) declare(a *consumer, sub transports.Subscription) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.standing == nil {
		s, err := t.subscriberFor(sub)
		if err != nil {
			return err
		}
		if initializer, ok := s.Subscriber.(message.SubscribeInitializer); ok {
			if err := errors.Join(initialize(initializer, sub.Topic), t.release(s)); err != nil {
				return err
			}
			return t.keepDeadLetters(a, sub)
		}
		a.standing = s
	}
	// The reader of dead letters is exempt, or no subscription could be the first.
	if !t.keeps(sub.DeadLetters()) && !strings.HasSuffix(sub.Topic, transports.DeadLetterSuffix) {
		return errDeadLettersDropped(sub)
	}
	if a.messages != nil {
		return nil
	}
	messages, err := a.standing.Subscribe(t.life, sub.Topic)
	if err != nil {
		return fmt.Errorf("watermill: subscribe: %w", err)
	}
	a.messages = messages
	return nil
}

func errDeadLettersDropped(sub transports.Subscription) error {
	return unsupported("the backend has no History and would drop dead letters: subscribe to %q first", sub.DeadLetters())
}

func (t *Transport) keepDeadLetters(a *consumer, sub transports.Subscription) error {
	if a.keeper == nil {
		s, err := t.subscriberFor(transports.Subscription{Topic: sub.DeadLetters(), Name: deadLetterKeeper, Unordered: true})
		if err != nil {
			return err
		}
		keeper, ok := s.Subscriber.(message.SubscribeInitializer)
		if !ok {
			return errors.Join(errDeadLettersDropped(sub), t.release(s))
		}
		a.keeper = keeper
	}
	return initialize(a.keeper, sub.DeadLetters())
}

func initialize(initializer message.SubscribeInitializer, topic string) error {
	if err := initializer.SubscribeInitialize(topic); err != nil {
		return fmt.Errorf("watermill: initialize %q: %w", topic, err)
	}
	return nil
}
