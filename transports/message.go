package transports

import "time"

// Message is a message as it travels.
type Message struct {
	Topic string
	ID    string

	// Key picks the partition and the lane. Empty means no key and no order.
	Key string

	// Body is nil in a tombstone. Otherwise nil and empty are the same.
	Body []byte

	// Headers is nil when there are none. It never holds the headers in which a
	// transport carries this struct's other fields. It may be shared between
	// messages, so copy it before a change.
	Headers map[string]string

	// Time is when the message was published; zero if its sender did not say.
	Time time.Time

	// Tombstone says that Key was deleted.
	Tombstone bool

	// Config is the topic's declaration, for whoever has to create the topic.
	// Nil means the zero value. It is not delivered.
	Config *TopicConfig

	// Original is set by a transport on a delivery that the other fields do not
	// describe in full, as when another client sent it. The transport reads it
	// back, so that a dead letter and its redrive keep all that the message had.
	// A handler never sees it, and an outbox does not store it.
	Original Original
}

// Original is a delivered message in its broker's own terms. It is never changed.
type Original interface {
	// Properties returns what the message has besides its headers and body,
	// such as AMQP's reply-to, by the broker's names.
	Properties() map[string]string

	// Size is about how many bytes it keeps in memory.
	Size() int
}

// OriginalKeeper is a transport whose [Original] can be stored with a parked message.
type OriginalKeeper interface {
	// MarshalOriginal returns m.Original as bytes, which need not repeat the rest of m.
	MarshalOriginal(m *Message) []byte

	// UnmarshalOriginal reads what any release's MarshalOriginal wrote for m. It
	// returns nil for bytes that it does not know, such as another transport's.
	UnmarshalOriginal(m *Message, data []byte) Original
}

// TopicConfig returns the declaration of the message's topic.
func (m *Message) TopicConfig() TopicConfig {
	if m.Config == nil {
		return TopicConfig{}
	}
	return *m.Config
}

// Headers in which transports carry the fields of a [Message] that their broker
// has no place for.
const (
	// HeaderID has Watermill's name, so that both libraries read each other.
	HeaderID        = "_watermill_message_uuid"
	HeaderKey       = "lanebus-key"
	HeaderTime      = "lanebus-time"      // RFC 3339 with nanoseconds, in UTC
	HeaderTombstone = "lanebus-tombstone" // "true"
)

// Headers that the bus adds to a dead letter. A redrive removes them.
const (
	HeaderDeadPrefix       = "lanebus-dead-"
	HeaderDeadError        = HeaderDeadPrefix + "error"
	HeaderDeadAttempts     = HeaderDeadPrefix + "attempts"
	HeaderDeadTime         = HeaderDeadPrefix + "time" // RFC 3339 with nanoseconds, in UTC
	HeaderDeadTopic        = HeaderDeadPrefix + "topic"
	HeaderDeadSubscription = HeaderDeadPrefix + "subscription"
	HeaderDeadPartition    = HeaderDeadPrefix + "partition"
	HeaderDeadPosition     = HeaderDeadPrefix + "position"

	// HeaderDeadOwner is added by a transport on which subscriptions can share a
	// name. It holds the group or the queue that gave up on the message.
	HeaderDeadOwner = HeaderDeadPrefix + "owner"
)

// Headers of a public event. The bus writes CloudEvents attributes as Kafka
// spells them. An AMQP transport renames them with [EventPrefixAMQP] in a
// message that has [HeaderEventSpec], and carries [HeaderContentType] in the
// content-type property. The bus reads every spelling.
const (
	EventPrefix       = "ce_"
	EventPrefixAMQP   = "cloudEvents_"
	HeaderEventSpec   = EventPrefix + "specversion"
	HeaderContentType = "content-type"
)
