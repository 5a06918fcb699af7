package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lanebus/lanebus/handler"
)

// Forever is the MaxAttempts that never dead-letters a retryable error.
const Forever = -1

const (
	defaultListeners   = 16
	defaultMaxAttempts = 5
	defaultDelay       = 100 * time.Millisecond
	defaultMaxDelay    = 10 * time.Second
	defaultWindow      = 1024
	defaultMaxBytes    = 64 << 20

	maxListeners = 65_536
	maxWindow    = 1 << 20
)

// SubscribeOptions configures a subscription. Nil and the zero value mean the defaults.
type SubscribeOptions struct {
	// ListenerCount is how many handlers run at once in this process. It is not
	// a number of broker consumers, and partitions do not cap it. 0 means 16.
	ListenerCount int

	// Broadcast gives this process every message that is published after Subscribe
	// returns, and keeps nothing for it once it has ended. The name is then only a
	// label. A message that would be dead-lettered is dropped, and is a [Gap].
	Broadcast bool

	// OnGap hears that a Broadcast subscription may have missed messages, so that a
	// cache can be emptied. After a lost connection it runs once the subscription is
	// back: after the earlier messages' handlers, and before the later ones'. Calls
	// do not overlap.
	OnGap func(context.Context, Gap)

	// GroupID is Kafka's consumer group. Empty means <name>.<topic>.
	GroupID string

	// Start is where a new subscription begins: unset, [Earliest] or [Latest].
	// One that exists resumes where it was.
	Start Start

	// StartTime, in place of Start, begins a new subscription on a log at the
	// first message stored at or after it.
	StartTime time.Time

	// Unordered ignores keys. On RabbitMQ it means one queue with plain
	// competing consumers, and cannot be changed later.
	Unordered bool

	Retry Retry

	// Timeout ends each attempt's context. The key waits for the handler to
	// return all the same. 0 means none.
	Timeout time.Duration

	// TTL drops older messages, counted, for this subscription alone. 0 keeps all.
	TTL time.Duration

	// Middleware wraps the handler, inside the bus's. The first is outermost.
	Middleware []handler.Middleware

	// Tombstones delivers deletions, with Meta.Tombstone set and zero Data.
	// Otherwise they are skipped and counted.
	Tombstones bool

	// Window bounds the unfinished messages held per partition; a transport may
	// hold fewer. A hot or failing key blocks other keys once its backlog fills
	// it. 0 means 1,024, or twice the messages that can run at once if that is
	// more, and lets it grow while listeners are idle or one key fills it, as far
	// as MaxBytes allows.
	Window int

	// MaxBytes bounds the unfinished bytes held for the subscription, give or
	// take one message per partition. 0 means 64 MiB.
	MaxBytes int

	// Queue names an existing RabbitMQ queue to consume in place of the
	// subscription's own. Other transports refuse it.
	Queue string

	// Parking, a store, takes the backlogs of busy, failing and fatal keys, in
	// order, so that no other key waits for them. A message with a key whose
	// attempts run out is then parked and not dead-lettered. Every member of the
	// subscription must have the same store.
	Parking ParkingStore

	ParkingLimits ParkingLimits
}

// Retry says how a failed message is tried again. It waits in its lane, where
// it holds no listener and delays only its own key.
type Retry struct {
	// MaxAttempts counts the first one too; then the message is dead-lettered.
	// 0 means 5. See [Forever].
	MaxAttempts int

	// Delay doubles after each failure up to MaxDelay, with jitter.
	// 0 means 100 ms, and 10 s or Delay if that is more.
	Delay, MaxDelay time.Duration
}

func (o *SubscribeOptions) check() error {
	var faults []error
	refuse := func(bad bool, format string, args ...any) {
		if bad {
			faults = append(faults, fmt.Errorf(format, args...))
		}
	}
	refuse(o.ListenerCount < 0 || o.ListenerCount > maxListeners, "field ListenerCount is %d, want 0 to %d", o.ListenerCount, maxListeners)
	refuse(o.Start != 0 && o.Start != Earliest && o.Start != Latest, "field Start is %d, want Earliest, Latest or unset", o.Start)
	refuse(o.Start != 0 && !o.StartTime.IsZero(), "fields Start and StartTime are both set, want one at most")
	refuse(o.Retry.MaxAttempts < Forever, "field Retry.MaxAttempts is %d, want 0 or more, or Forever", o.Retry.MaxAttempts)
	refuse(o.Retry.Delay < 0, "field Retry.Delay is %v, want 0 or more", o.Retry.Delay)
	refuse(o.Retry.MaxDelay != 0 && o.Retry.MaxDelay < max(o.Retry.Delay, 0),
		"field Retry.MaxDelay is %v, want 0 or at least Delay (%v)", o.Retry.MaxDelay, o.Retry.Delay)
	refuse(o.Timeout < 0, "field Timeout is %v, want 0 or more", o.Timeout)
	refuse(o.TTL < 0, "field TTL is %v, want 0 or more", o.TTL)
	refuse(o.Window < 0 || o.Window > maxWindow, "field Window is %d, want 0 to %d", o.Window, maxWindow)
	refuse(o.MaxBytes < 0, "field MaxBytes is %d, want 0 or more", o.MaxBytes)
	refuse(hasNil(o.Middleware), "field Middleware has a nil entry")
	faults = append(faults, checkParking(o.Parking), o.checkBroadcast())
	limits := o.ParkingLimits
	refuse(limits.Keys < NoKeys, "field ParkingLimits.Keys is %d, want 0 or more, or NoKeys", limits.Keys)
	refuse(limits.Messages < 0, "field ParkingLimits.Messages is %d, want 0 or more", limits.Messages)
	refuse(limits.Bytes < 0, "field ParkingLimits.Bytes is %d, want 0 or more", limits.Bytes)
	return errors.Join(faults...)
}

func (o *SubscribeOptions) applyDefaults(batchSize int) {
	o.ListenerCount = cmp.Or(o.ListenerCount, defaultListeners)
	o.Retry.MaxAttempts = cmp.Or(o.Retry.MaxAttempts, defaultMaxAttempts)
	o.Retry.Delay = cmp.Or(o.Retry.Delay, defaultDelay)
	o.Retry.MaxDelay = cmp.Or(o.Retry.MaxDelay, max(defaultMaxDelay, o.Retry.Delay))
	o.Window = cmp.Or(o.Window, max(defaultWindow, 2*o.ListenerCount, 2*batchSize))
	o.MaxBytes = cmp.Or(o.MaxBytes, defaultMaxBytes)
}
