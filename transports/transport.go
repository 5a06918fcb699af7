// Package transports is the contract between the bus and a broker.
//
// A [Transport] declares subscriptions, publishes with confirmation, hands the
// bus each partition it owns, and settles what the bus has finished. Lanes,
// retries, dead-letter decisions, draining and reconnection are the bus's work.
// Abilities that not every broker has are separate interfaces, such as
// [Rewinder]. Package transporttest checks an implementation.
package transports

import "context"

// Transport is a connection to one broker. Its methods are called concurrently
// and each obeys its context. What the broker cannot do is refused with an
// error that wraps [errors.ErrUnsupported].
type Transport interface {
	// Declare creates the subscription, its topic and its dead-letter store if
	// they are missing. Whatever is published after it returns is kept for the
	// subscription. Settings that differ from what exists are an error.
	Declare(ctx context.Context, sub Subscription) error

	// Publish returns nil once the broker has stored every message, and a
	// [*PublishError] otherwise. It creates missing topics, stores one key's
	// messages in slice order, and rebuilds a lost connection by itself. The
	// messages have passed [Check]. It does not change them, and reads neither
	// them nor their bodies after it returns.
	Publish(ctx context.Context, msgs []Message) error

	// Consume joins the subscription as one member and blocks. For each
	// partition it comes to own it opens a [Window] with [Member.Own].
	//
	// When ctx ends it revokes every window, settles what was finished, leaves
	// and returns nil; that takes at most sub.DrainTimeout plus [SettleTimeout].
	// When the connection fails it returns the cause, and the bus calls Declare
	// and Consume again after a back-off. Windows still open then are lost.
	Consume(ctx context.Context, sub Subscription, member Member) error

	// DeadLetter returns nil once msg is stored in the topic named by
	// [Subscription.DeadLetters], which keeps it even with no subscription, and
	// is recreated if it is gone. The message may come from another client, so
	// it may break the limits of [Check].
	DeadLetter(ctx context.Context, sub Subscription, msg Message) error

	// Close releases the connections and fails calls in progress. It returns in
	// bounded time even when the broker is silent, and may be called twice.
	Close() error
}

// Pinger is a transport that can tell whether it could publish right now.
type Pinger interface {
	Ping(ctx context.Context) error
}

// TopicDeclarer is a transport that can create a topic ahead of its use, for
// publishers that have no right to. One that exists and differs is [ErrMismatch].
type TopicDeclarer interface {
	DeclareTopic(ctx context.Context, name string, config TopicConfig) error
}

// Member is the bus's side of one call to [Transport.Consume]. The bus
// implements it, and may add methods. It is safe for concurrent use.
type Member interface {
	// Joined says that the member is attached, whether or not it owns anything.
	// It ends the outage that the health check reports.
	Joined()

	// Own begins one ownership of a partition. limit is the most unfinished
	// messages that the transport can hold or record for it; 0 means
	// [Subscription.Window]. A negative partition is a side channel, such
	// as redriven dead letters, and is left out of the partitions reported.
	Own(partition, limit int) Window

	// Trouble reports a fault that Consume is riding out, such as rejected
	// commits, to the log and the health check. A nil err clears that subject.
	Trouble(subject string, err error)

	// Gap reports that the broker deleted positions from (inclusive) to
	// (exclusive) before they were read. to is not above from when the partition
	// started over and the loss cannot be counted.
	Gap(partition int, from, to int64)
}

// Window holds the unfinished messages of one ownership of one partition. The
// bus implements it, and may add methods. No method blocks.
type Window interface {
	// Offer takes as many deliveries as fit, from the front, and returns how
	// many. Positions must rise, and may have gaps. The bus keeps each Body and
	// Headers, never changing them, but not the slice. After Revoke or Lose it
	// takes none.
	Offer(deliveries []Delivery) int

	// Changed receives soon after messages finish, once for many: there is
	// something to settle, and room to offer more.
	Changed() <-chan struct{}

	// Progress fills p, reusing its slices. Call it regularly, because finished
	// positions pile up until then.
	Progress(p *Progress)

	// Revoke starts a hand-over: running handlers finish and none start. The
	// channel closes when they have, or after the drain timeout. Progress is
	// then final: settle it, and only then give the partition up.
	Revoke() <-chan struct{}

	// Lose ends an ownership that is already gone. Running handlers are
	// cancelled and their results are void.
	Lose()
}

// Delivery is a received message and its place in the partition.
type Delivery struct {
	Message

	// Position is an offset or a delivery tag.
	Position int64

	// FixedPosition says that each delivery of this message has the same
	// Position, as in a log. Parking then knows a copy by it.
	FixedPosition bool

	// RoutingKey is for traces, on a broker that has such a thing.
	RoutingKey string

	// Redelivered says that the broker has delivered this very message before.
	// FixedPosition makes it needless. Parking uses it to tell a copy from an equal message.
	Redelivered bool

	// Err says that the wire format could not be read. The bus dead-letters
	// Message, which should hold the raw body, without calling the handler.
	Err error
}

// Progress is how far the bus has come in one [Window].
type Progress struct {
	// Finished holds the positions finished since the last call, in the order
	// in which they finished.
	Finished []int64

	// Unfinished holds every position taken and not finished, rising.
	Unfinished []int64

	// Next is one past the highest position taken, or 0 if none was.
	Next int64
}

// Floor returns the position below which everything taken is finished.
func (p *Progress) Floor() int64 {
	if len(p.Unfinished) > 0 {
		return p.Unfinished[0]
	}
	return p.Next
}
