// Package feed follows an event store, and keeps its place in the database.
//
// A feed from [NewPublisher] translates the store's events into public messages
// and publishes them, so a service with an event store needs no outbox. One
// from [NewProjection] applies them to a read model, exactly once and with no
// broker. Both read a [Source]; [FromTable] is one for a SQL table. Packages
// pgxfeed and sqlfeed make the [Store] of checkpoints.
package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/eventsource"
	"github.com/lanebus/lanebus/internal/sqlstore"
	"github.com/lanebus/lanebus/outbox/feed/internal/checkpoints"
)

const (
	defaultBatchSize = 1000
	defaultPoll      = 100 * time.Millisecond
	defaultLease     = 10 * time.Second

	maxBatchSize = 100_000
	maxSegments  = 256
	minLease     = 100 * time.Millisecond
)

// ErrNoSchema says that a store's tables are missing or out of date, and that
// its SkipMigration option forbids creating them.
var ErrNoSchema = sqlstore.ErrNoSchema

var validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,200}$`)

// Event is one entry of an event store.
type Event[E any] struct {
	// Position is above 0 and rises from event to event. It may have gaps.
	Position int64

	// ID is the event's own, if it has one. The IDs of its public messages derive
	// from it, and otherwise from Position and Key.
	ID string

	// Key, such as a stream's name, picks a projection's segment. Events with one
	// key are applied in order. Empty means any segment.
	Key string

	// Time, if set, becomes the CloudEvents time of the event's public messages.
	Time time.Time

	Data E
}

// Source is an event store as a feed reads it. Its methods are called concurrently.
type Source[E any] interface {
	// Read returns up to limit events after the given position, in order, or
	// none if there are none yet. Once it has returned a position, no event may
	// appear below it: a feed never looks back.
	Read(ctx context.Context, after int64, limit int) ([]Event[E], error)

	// Head returns the position of the newest event, or 0 if there is none.
	Head(ctx context.Context) (int64, error)
}

// Store keeps the checkpoints of any number of feeds. Tx is its driver's
// transaction. It is opaque: get one from package pgxfeed or sqlfeed.
type Store[Tx any] checkpoints.Handle[Tx]

func (s *Store[Tx]) parts() (*checkpoints.Store, func(database.Tx) Tx) {
	if s == nil {
		return nil, nil
	}
	return (*checkpoints.Handle[Tx])(s).Parts()
}

var errNoStore = errors.New("the store is not one from pgxfeed.New or sqlfeed.New")

// Options configures a [Feed]. Nil and the zero value mean the defaults.
type Options struct {
	// Segments splits a projection by key into parts that run in parallel, up to
	// 256. Only [Feed.Reset] can change it later. 0 means 1, as a publisher has.
	Segments int

	// StartAfter is where a new feed begins. 0 means the first event.
	StartAfter int64

	// Source is the CloudEvents source of a publisher's events that have none. A
	// feed stores the one that it first uses, and only [Feed.Reset] with this field
	// set can change it later. Empty means the bus's.
	Source string

	// BatchSize is the most events read at once. Each segment holds up to two
	// batches in memory. 0 means 1,000.
	BatchSize int

	// PollInterval is how often an idle feed looks for events. 0 means 100 ms.
	PollInterval time.Duration

	// Lease is how long others wait for a process that has died, and how long a
	// batch gets to finish at a stop. 0 means 10 s; the least is 100 ms.
	Lease time.Duration
}

func (o *Options) resolve() (Options, error) {
	r := *cmp.Or(o, &Options{})
	faults := []error{eventsource.Check(r.Source)}
	refuse := func(bad bool, field string, value any, want string) {
		if bad {
			faults = append(faults, fmt.Errorf("field %s is %v, want %s", field, value, want))
		}
	}
	refuse(r.Segments < 0 || r.Segments > maxSegments, "Segments", r.Segments, fmt.Sprint("0 to ", maxSegments))
	refuse(r.StartAfter < 0, "StartAfter", r.StartAfter, "0 or more")
	refuse(r.BatchSize < 0 || r.BatchSize > maxBatchSize, "BatchSize", r.BatchSize, fmt.Sprint("0 to ", maxBatchSize))
	refuse(r.PollInterval < 0, "PollInterval", r.PollInterval, "0 or more")
	refuse(r.Lease != 0 && r.Lease < minLease, "Lease", r.Lease, fmt.Sprint("0 or at least ", minLease))
	r.Segments, r.BatchSize = cmp.Or(r.Segments, 1), cmp.Or(r.BatchSize, defaultBatchSize)
	r.PollInterval, r.Lease = cmp.Or(r.PollInterval, defaultPoll), cmp.Or(r.Lease, defaultLease)
	return r, errors.Join(faults...)
}

// Feed is a publisher or a projection. It is safe for concurrent use. Processes
// that use the same name share one feed.
type Feed[Tx any] struct {
	core
	native func(database.Tx) Tx
}

// core is the part of a feed that knows neither its driver nor its events' type.
type core struct {
	name   string
	opts   Options
	store  *checkpoints.Store
	log    *slog.Logger
	head   func(context.Context) (int64, error)
	follow func(*worker) follower
	wake   atomic.Pointer[chan struct{}]
	slow   atomic.Int32 // batches that have been running for over a lease
}

// newFeed reports the caller's faults together with its own.
func newFeed[Tx, E any](store *Store[Tx], name string, source Source[E], opts *Options, newSink func(*worker) sink[E], faults ...error) (*Feed[Tx], error) {
	resolved, err := opts.resolve()
	faults = append(faults, err)
	saved, native := store.parts()
	if saved == nil {
		faults = append(faults, errNoStore)
	}
	if source == nil {
		faults = append(faults, errors.New("the source is nil"))
	}
	if !validName.MatchString(name) {
		faults = append(faults, errors.New("the name must be 1 to 200 ASCII letters, digits, '.', '-' and '_'"))
	}
	if err := errors.Join(faults...); err != nil {
		return nil, fmt.Errorf("feed %.200q: %w", name, err)
	}
	f := &Feed[Tx]{native: native, core: core{
		name: name, opts: resolved, store: saved, log: saved.Log.With("feed", name), head: source.Head,
		follow: func(w *worker) follower { return (&reader[E]{worker: w, source: source, sink: newSink(w)}).follow },
	}}
	f.wake.Store(new(make(chan struct{})))
	return f, nil
}

// Wake makes this process look for events now. Call it after a commit to save
// the wait for the next poll.
func (f *Feed[Tx]) Wake() { close(*f.wake.Swap(new(make(chan struct{})))) }

// Reset moves every checkpoint so that the feed goes on after the given
// position; 0 starts it over. It is safe while the feed runs, here or elsewhere.
// prepare, unless nil, runs in the same transaction, after the last batch of the
// old run and before the first of the new: empty the read model there.
func (f *Feed[Tx]) Reset(ctx context.Context, after int64, prepare func(context.Context, Tx) error) error {
	if after < 0 {
		return f.failed("reset", fmt.Errorf("the position is %d, want 0 or more", after))
	}
	err := database.Repeat(ctx, f.store.DB.Dialect, func() error {
		return f.store.InTx(ctx, func(tx database.Tx) error {
			err := f.store.Reset(ctx, tx, f.name, f.opts.Segments, after, f.opts.Source)
			if err != nil || prepare == nil {
				return err
			}
			return prepare(ctx, f.native(tx))
		})
	})
	if err != nil {
		return f.failed("reset", err)
	}
	return nil
}

func (c *core) failed(step string, err error) error {
	return fmt.Errorf("feed %q: %s: %w", c.name, step, err)
}
