// Package handler defines what a message handler sees and what it returns.
//
// A handler is a plain function. Returning nil acknowledges the message and
// returning an error retries it; [Permanent], [RetryAfter], [Unavailable] and
// [Ignore] choose another outcome. The package needs only the standard library.
package handler

import (
	"context"
	"time"
)

// Meta is everything about a message except its data.
type Meta struct {
	// ID is empty only when another client sent none. Key is empty when the
	// message has no order to keep.
	ID, Topic, Subscription, Key string

	// Type and Source are set on public events.
	Type, Source string

	// Headers is nil when the message has none. Each attempt gets its own copy.
	Headers map[string]string

	// Time is when the message was published, or zero if the sender did not say.
	Time time.Time

	// Attempt counts from 1, in this process.
	Attempt int

	// ContentType and SchemaVersion describe a public event's data. A codec sets
	// them when it encodes. Version 0 means that the sender gave none.
	ContentType   string
	SchemaVersion int

	// CorrelationID names the whole conversation, and CausationID the message
	// whose handler published this one.
	CorrelationID, CausationID string

	// Tombstone says that Key was deleted, so there is no data. Only a
	// subscription that asks for tombstones sees one.
	Tombstone bool
}

// Message is a decoded message.
type Message[T any] struct {
	Meta
	Data T
}

// Func handles one message: nil acknowledges it and an error retries it.
// Messages of one key never run at once; those of different keys do.
type Func[T any] func(context.Context, Message[T]) error

// Raw is a handler of undecoded bodies. It may replace Data but must not write
// into it, because retries and the dead letter use the same bytes.
type Raw = Func[[]byte]

// Middleware wraps a handler. It runs once per attempt; decoding is innermost.
type Middleware func(next Raw) Raw
