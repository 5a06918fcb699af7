package bustest

import (
	"bytes"
	"iter"
	"slices"
	"strconv"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

// Published waits until the bus is idle, and returns the topic's messages in the
// order in which the broker stored them. Given event types, it returns only
// those. A message that the topic cannot decode fails the test.
//
// The repeats of [Options.Twice] are not listed, but what a handler published
// because of one is.
func Published[T any](b *Bus, topic bus.Topic[T], types ...string) []handler.Message[T] {
	b.t.Helper()
	b.Wait()
	published, _ := b.broker.snapshot()
	var found []handler.Message[T]
	for _, raw := range matching(published, topic.Name, types) {
		m, err := topic.Decode(raw)
		if err != nil {
			b.t.Fatalf("bustest: message %q of topic %q: %v", raw.ID, topic.Name, err)
		}
		found = append(found, m)
	}
	return found
}

// DeadLetter is a message that a subscription gave up on. Meta.Subscription
// names it, and Meta.Attempt is the number of attempts made.
type DeadLetter[T any] struct {
	handler.Message[T] // Data is zero if Body cannot be decoded

	Body  []byte
	Error string
}

// DeadLettered waits until the bus is idle, and returns the dead letters of all
// the topic's subscriptions, oldest first. Given event types, it returns only
// those. Under [Options.Twice] a message is listed once for each subscription.
func DeadLettered[T any](b *Bus, topic bus.Topic[T], types ...string) []DeadLetter[T] {
	b.t.Helper()
	b.Wait()
	_, dead := b.broker.snapshot()
	var found []DeadLetter[T]
	for wire, raw := range matching(dead, topic.Name, types) {
		letter := DeadLetter[T]{Body: bytes.Clone(wire.Body), Error: wire.Headers[transports.HeaderDeadError]}
		if m, err := topic.Decode(raw); err == nil {
			letter.Data = m.Data
		}
		letter.Meta = raw.Meta
		letter.Subscription = wire.Headers[transports.HeaderDeadSubscription]
		letter.Attempt, _ = strconv.Atoi(wire.Headers[transports.HeaderDeadAttempts])
		found = append(found, letter)
	}
	return found
}

// matching yields each message as it is stored and as middleware would see it.
func matching(msgs []transports.Message, topic string, types []string) iter.Seq2[transports.Message, handler.Message[[]byte]] {
	return func(yield func(transports.Message, handler.Message[[]byte]) bool) {
		for _, wire := range msgs {
			if wire.Topic != topic {
				continue
			}
			raw, _ := bus.Unpack(wire) // a broken envelope is listed as it is
			if (len(types) == 0 || slices.Contains(types, raw.Type)) && !yield(wire, raw) {
				return
			}
		}
	}
}
