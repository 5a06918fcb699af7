// Package admin answers an operator's questions in the same way on every
// broker: who is behind, what failed and why, and how to run it again.
//
// Its functions work on any open bus, running or not, and from any process.
// Apart from [DeclareTopic] they create nothing, so a mistyped name is
// [ErrNotFound]. What a broker cannot do wraps [errors.ErrUnsupported].
package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/transports"
)

var (
	// ErrNotFound says that the topic or the subscription does not exist, or that
	// the key is not parked.
	ErrNotFound = transports.ErrNotFound

	// ErrActive refuses to rewind a subscription that has running members.
	ErrActive = transports.ErrActive
)

// Subscription names a subscription.
type Subscription struct {
	Topic, Name string

	// GroupID and Queue are needed only where the subscriber's options set
	// them, and the subscriber is on another bus.
	GroupID, Queue string
}

// Target is a place in a log. Set exactly one of Start, Time and Offsets.
type Target = transports.Target

func (s Subscription) wire() transports.Subscription {
	return transports.Subscription{Topic: s.Topic, Name: s.Name, GroupID: s.GroupID, Queue: s.Queue}
}

func (s Subscription) failed(action string, err error) error {
	if s.Name == "" && s.GroupID != "" {
		return fmt.Errorf("admin: %s group %.249q of %.249q: %w", action, s.GroupID, s.Topic, err)
	}
	return fmt.Errorf("admin: %s %.249q of %.249q: %w", action, s.Name, s.Topic, err)
}

// resolve checks the names. If b has the subscription, it fills in what the
// caller left out and returns its statistics.
func resolve(b *bus.Bus, sub Subscription) (Subscription, *bus.Stats, error) {
	for _, stats := range b.Stats() {
		own := subscriptionOf(&stats)
		if sub == own || sub == (Subscription{Topic: own.Topic, Name: own.Name}) {
			return own, &stats, nil
		}
	}
	return sub, nil, sub.wire().CheckNames()
}

func subscriptionOf(stats *bus.Stats) Subscription {
	return Subscription{Topic: stats.Topic, Name: stats.Subscription, GroupID: stats.GroupID, Queue: stats.Queue}
}

// ability returns the bus's transport as an A, or an error that gives reason.
func ability[A any](b *bus.Bus, reason string) (A, error) {
	able, ok := b.Transport().(A)
	if !ok {
		return able, fmt.Errorf("%s: %w", reason, errors.ErrUnsupported)
	}
	return able, nil
}

// DeclareTopic creates a topic ahead of publishers that may not create it. One
// that exists with other settings is left as it is, and is [bus.ErrMismatch].
// To create a subscription, subscribe and do not run the bus.
func DeclareTopic(ctx context.Context, b *bus.Bus, name string, config transports.TopicConfig) error {
	declarer, err := ability[transports.TopicDeclarer](b, "this transport creates a topic only with a subscription")
	if err == nil {
		err = transports.Check([]transports.Message{{Topic: name, Key: "any", Config: &config}})
		err = transports.Results(1, err)[0].Err
	}
	if err == nil {
		err = declarer.DeclareTopic(ctx, name, config)
	}
	if err != nil {
		return fmt.Errorf("admin: declare %.249q: %w", name, err)
	}
	return nil
}
