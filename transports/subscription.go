package transports

import "time"

// SettleTimeout bounds the time that a transport spends recording its progress
// and leaving, after its windows have drained.
const SettleTimeout = 10 * time.Second

// Start says where a new subscription begins. The zero value reads all that a
// log retains, and on a broker without history reads from the creation.
type Start int

const (
	// Earliest reads all that is retained. Only a log can.
	Earliest Start = iota + 1
	// Latest reads what is published after the subscription's creation.
	Latest
)

// Subscription describes a subscription to a transport.
type Subscription struct {
	Topic  string
	Config TopicConfig
	Name   string

	// GroupID overrides the name that a log knows the subscription by.
	GroupID string

	// Queue names an existing RabbitMQ queue to consume in place of the
	// subscription's own. Other transports refuse it.
	Queue string

	// Start and StartTime apply only when the subscription is created. At most
	// one is set.
	Start     Start
	StartTime time.Time

	// Unordered says that the bus ignores keys.
	Unordered bool

	// Listeners is the number of handlers that this member runs at once.
	Listeners int

	// Window is the most unfinished messages that the bus holds per partition,
	// unless the transport gives [Member.Own] a higher limit. The window then grows
	// when a few keys fill it, to that limit or MaxWindow, whichever is less.
	Window, MaxWindow int

	// DrainTimeout is the longest that a revoked window takes to drain.
	DrainTimeout time.Duration

	// Resuming marks a Declare that follows a failed Consume. It recreates what
	// is missing, skips nothing, and accepts a topic whose settings have changed.
	Resuming bool
}

// Group returns the name that a log knows the subscription by.
func (s Subscription) Group() string {
	if s.GroupID != "" {
		return s.GroupID
	}
	return s.Name + "." + s.Topic
}

// DeadLetters returns the name of the topic that holds the dead letters.
func (s Subscription) DeadLetters() string { return s.Name + "." + s.Topic + DeadLetterSuffix }
