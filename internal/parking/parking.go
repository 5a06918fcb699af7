// Package parking is the contract between a bus and the store in which it parks
// the backlogs of busy, failing and fatal keys.
//
// A parked key has a row and a queue of messages. The owner of the key's
// partition appends to the queue, and any member drains it under a lease. Three
// things hold, and keep the key in order:
//
//   - The row exists exactly while the queue has messages. [Lot.Append] and
//     [Lot.Sync] each lock it, so a message is either appended before the row
//     goes, or told that it has gone.
//   - [Lot.Own] waits for the appends of the partition's last owner and refuses
//     its later ones, so [Lot.Keys] after it misses no key of the partition.
//   - A message leaves the queue only on the word of the lease's holder.
package parking

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/lanebus/lanebus/transports"
)

// Store holds the parked keys of any number of subscriptions.
type Store interface {
	// Lot does no I/O.
	Lot(Subscription) Lot
}

// Handle carries a [Store] through public packages without showing it.
type Handle struct {
	store Store
	mode  Mode
}

// Mode is what an operator's settings make of a handle.
type Mode int

const (
	// DrainOnly parks no new key: a live one fares as with no store. Those that
	// are parked stay in order until they have drained.
	DrainOnly Mode = iota + 1
	// Demanded marks a handle with no store, where the settings ask for one.
	Demanded
)

// With returns h in another mode.
func (h Handle) With(mode Mode) Handle { return Handle{h.store, mode} }

// Mode returns 0 for a handle as its store made it.
func (h Handle) Mode() Mode { return h.mode }

// Notifier is a [Lot] that tells when a key may have become due, ahead of the next poll.
type Notifier interface {
	// OnDue takes a function that does not block.
	OnDue(notify func())
}

// NewHandle wraps store.
func NewHandle(store Store) Handle { return Handle{store: store} }

// Store returns nil for the zero Handle.
func (h Handle) Store() Store { return h.store }

// Subscription identifies a subscription in a store.
type Subscription struct {
	Topic, Name string

	// Variant is the GroupID or Queue, which tell apart subscriptions of one name.
	Variant string
}

// SubscriptionOf returns the identity of sub.
func SubscriptionOf(sub transports.Subscription) Subscription {
	variant := cmp.Or(sub.Queue, sub.GroupID)
	if sub.Queue == "" && sub.Group() == (transports.Subscription{Topic: sub.Topic, Name: sub.Name}).Group() {
		variant = ""
	}
	return Subscription{Topic: sub.Topic, Name: sub.Name, Variant: variant}
}

// ErrUnknown marks a failed write that may have been committed. Any other error
// of [Lot.Append] means that nothing was.
var ErrUnknown = errors.New("the write may have been committed")

// Lot is one subscription's part of a store. Each method is atomic, obeys its
// context, and measures time on the store's clock. Keys are any bytes.
type Lot interface {
	// Own makes o the owner of its partition. It reports whether the last owner
	// never called Disown, as after a crash.
	Own(ctx context.Context, o Owner) (unclean bool, err error)

	// Disown does nothing if o is no longer the owner.
	Disown(ctx context.Context, o Owner) error

	// Keys returns every parked key.
	Keys(ctx context.Context) ([]string, error)

	// Status only reads. It also returns those of owners that are owners no more.
	Status(ctx context.Context, owners []Owner) (usage Usage, displaced []Owner, err error)

	// Append takes distinct keys, and returns a result for each.
	Append(ctx context.Context, appends []Append, lease time.Duration) ([]Appended, error)

	// Lease takes the keys that are due and neither leased nor wanted, those that
	// have been due longest first. A fatal key is never due.
	Lease(ctx context.Context, r LeaseRequest) ([]Leased, error)

	// Sync takes distinct keys, and returns a result for each. A lease counts as
	// held until another takes it, also once it has run out.
	Sync(ctx context.Context, steps []Step, lease time.Duration) ([]Synced, error)

	// Wake makes a key due now. A fatal key becomes a failing one that is
	// [Leased.Unclean], and its suspects keep one strike at most. It reports
	// whether the key is parked.
	Wake(ctx context.Context, key string) (found bool, err error)

	// WakeAll is Wake for each failing key, and with fatal for each fatal one too.
	// It returns their number.
	WakeAll(ctx context.Context, fatal bool) (int, error)

	// Seize leases one key, due or not. If another holds it, it marks the key as
	// wanted for the lease's length and reports [Busy].
	Seize(ctx context.Context, key string, token int64, lease time.Duration) (Seized, error)

	// List returns up to limit keys that sort after the given one, as bytes.
	List(ctx context.Context, after string, limit int) ([]Key, error)

	// Find reports false for a key that is not parked.
	Find(ctx context.Context, key string) (k Key, found bool, err error)

	// Read returns a key's messages as [Sync] would, with no lease.
	Read(ctx context.Context, key string, r Range) ([]Stored, error)

	// Journal stores the suspects that begin, replacing those of the same digest,
	// and deletes those that end. No digest is given twice.
	Journal(ctx context.Context, begin []Suspect, end []Digest) error

	// Suspects returns them all, after it deletes those older than [SuspectRetention].
	Suspects(ctx context.Context) ([]Suspect, error)

	// Remove deletes all that the subscription has.
	Remove(ctx context.Context) error
}

// Owner is one ownership of one partition. A token is random and never 0.
type Owner struct {
	Partition int
	Token     int64
}

// NewToken returns the token of a new ownership or lease.
func NewToken() int64 { return rand.Int64() | 1 } //nolint:gosec // it needs to be distinct, not secret

// Reason says why a key is parked. The values are stored.
type Reason string

// The reasons.
const (
	ReasonBusy    Reason = "busy"
	ReasonFailing Reason = "failing"
	ReasonFatal   Reason = "fatal"
)

// State describes a key by its first message.
type State struct {
	Reason   Reason
	Attempts int
	Trials   int    // failed tries since it was parked, which set the next interval
	Error    string // valid UTF-8 with no NUL
}

// Rest is the state in which a key is left, and how long until it is due.
type Rest struct {
	State
	Delay time.Duration
}

// Append adds messages to the end of one key's queue.
//
// Copies are left out. If Owner wrote the queue's last message, those are the
// entries whose Position is not above that message's, as after [ErrUnknown].
// Otherwise they are the leading entries that are [Entry.Redelivered] and whose
// Digest is among the queue's last [MatchDepth].
type Append struct {
	Key     string
	Owner   Owner
	Entries []Entry // at least one

	// Park creates the key's row if there is none. Nil means [Gone] then.
	Park *Rest

	// Lease, unless 0, is a token under which to lease the key, if no other holds it.
	Lease int64
}

// MatchDepth bounds the search for a copy. A miss only repeats a message.
const MatchDepth = 100_000

// Entry is a message on its way in.
type Entry struct {
	Position    int64
	Digest      Digest
	Redelivered bool
	Time        time.Time // when it was published; never zero
	Payload     []byte
}

// Appended is the result of an [Append].
type Appended struct {
	Status Status // [OK], [Gone] or [Displaced]
	Leased bool
}

// Status is what became of one key in a call.
type Status int

const (
	// OK means that it was done.
	OK Status = iota
	// Gone means that the key is not parked, or no longer.
	Gone
	// Displaced means that the caller is not the partition's owner, or the lease's holder.
	Displaced
	// Busy means that another holds the lease.
	Busy
)

// LeaseRequest asks for up to so many keys of each reason.
type LeaseRequest struct {
	Token         int64
	Duration      time.Duration
	Busy, Failing int
}

// Leased is a key whose lease was taken.
type Leased struct {
	Key string
	State

	// Unclean says that the last lease ran out and was never released.
	Unclean bool
}

// Seized is the result of [Lot.Seize].
type Seized struct {
	Status Status // [OK], [Gone] or [Busy]
	State
}

// Step is what the holder of a lease has to say. In order: the messages through
// Done are deleted, and if there were any, the key becomes busy with no attempts.
// A key with none left is removed, with its suspects. Any other is released if
// Release is set, and otherwise has its lease renewed and Read returned.
type Step struct {
	Key     string
	Token   int64
	Done    int64
	Release *Rest
	Read    Range
}

// Range is up to Count messages that come after a sequence number. It ends with
// the message at which their payloads reach Bytes.
type Range struct {
	After        int64
	Count, Bytes int
}

// Synced is the result of a [Step].
type Synced struct {
	Status   Status // [OK], [Gone] or [Displaced]
	Wanted   bool   // an operator waits for the lease
	Messages []Stored
}

// Stored is a message in a queue. Sequence numbers rise from 1.
type Stored struct {
	Seq     int64
	Digest  Digest
	Payload []byte
}

// Key is a parked key as an operator sees it.
type Key struct {
	Key string
	State
	Messages, Bytes int64
	Oldest          time.Time // when its first message was published
	ParkedAt, Due   time.Time
	Leased          bool
}

// Usage sums up a lot.
type Usage struct {
	Keys, Failing, Fatal int64
	Messages, Bytes      int64

	// Due counts the keys that [Lot.Lease] could take now.
	Due int64

	// Oldest is the least [Key.Oldest], or zero.
	Oldest time.Time
}

// Suspect is a message whose handler has begun and is not known to have ended.
type Suspect struct {
	Digest Digest
	Key    string

	// Strikes counts the times that it began alone.
	Strikes int
}

// SuspectRetention is how long a suspect that never came again is kept.
const SuspectRetention = 30 * 24 * time.Hour
