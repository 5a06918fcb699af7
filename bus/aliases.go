package bus

import "github.com/lanebus/lanebus/transports"

// Start says where a new subscription begins. Unset, it reads all that a log
// retains, and on RabbitMQ reads from its creation.
type Start = transports.Start

const (
	// Earliest reads all that is retained. RabbitMQ keeps no history and refuses it.
	Earliest = transports.Earliest
	// Latest reads what is published after the subscription's creation.
	Latest = transports.Latest
)

// KeepForever is the Retention of a topic that never drops a message for its age.
const KeepForever = transports.KeepForever

// Partitioner names the hash that maps a key to a Kafka partition. All
// publishers of a topic must agree on it, or its keys lose their order.
type Partitioner = transports.Partitioner

const (
	// Murmur2 agrees with Kafka's Java client. It is the default.
	Murmur2 = transports.Murmur2
	// FNV1a agrees with the defaults of sarama and Watermill.
	FNV1a = transports.FNV1a
	// CRC32 agrees with the default of librdkafka.
	CRC32 = transports.CRC32
)

// PublishError gives the fate of each message of a failed publish: [Stored],
// [Refused] or [Unknown].
type PublishError = transports.PublishError

const (
	// Stored means that the broker confirmed the message.
	Stored = transports.Stored
	// Refused means that the message is stored nowhere.
	Refused = transports.Refused
	// Unknown means that it may be stored or not. Send it again with the same ID.
	Unknown = transports.Unknown
)

var (
	// ErrNoSubscribers refuses a message that RabbitMQ would drop, because its
	// topic has no subscription yet.
	ErrNoSubscribers = transports.ErrNoSubscribers

	// ErrInvalid marks a message or a name that can never be accepted.
	ErrInvalid = transports.ErrInvalid

	// ErrMismatch says that a declaration differs from what exists on the broker.
	ErrMismatch = transports.ErrMismatch

	// ErrClosed is the result of using a bus after [Bus.Close].
	ErrClosed = transports.ErrClosed
)
