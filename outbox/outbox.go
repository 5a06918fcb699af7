// Package outbox publishes messages with a database transaction: they go out if
// it commits, in each key's order, and never if it rolls back.
//
// Open an outbox with package pgxoutbox or sqloutbox, publish to its [Tx], and
// run [Outbox.Relay] in any number of processes.
package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/eventsource"
	"github.com/lanebus/lanebus/outbox/internal/driver"
	"github.com/lanebus/lanebus/outbox/internal/relay"
	"github.com/lanebus/lanebus/outbox/internal/store"
)

const (
	defaultBatchSize = 1000
	maxBatchSize     = 10_000
	defaultLease     = 10 * time.Second
	minLease         = time.Second
	maxLease         = time.Hour
)

// ErrNoSchema says that the tables are missing or out of date, and that
// [Options.SkipMigration] forbids creating them.
var ErrNoSchema = database.ErrNoSchema

// Options configures an outbox. Nil and the zero value mean the defaults.
type Options struct {
	// Table names the main table, and begins the names of four more. On
	// PostgreSQL it may have a schema; otherwise New settles that, once, by the
	// search_path. Empty means "lanebus_outbox".
	Table string

	// Source is written into the rows of public events that have none. Empty
	// means the source of the bus that this Outbox relays to or, until it does,
	// that of the first relay to read the row, which then has to update it.
	Source string

	// SkipMigration makes New check the tables and create nothing, for teams
	// that run the SQL of Schema themselves and for tools that only look.
	SkipMigration bool

	// Logger gets changes of state, never a key or a body. Nil means [slog.Default].
	Logger *slog.Logger

	// BatchSize is the most rows that a relay reads or publishes at once. A
	// crash repeats up to twice as many, one more for each topic, and the parked
	// messages that were being tried again. 0 means 1,000.
	BatchSize int

	// Lease is how long a relay that has died or frozen keeps its share of the
	// keys. 0 means 10 s.
	Lease time.Duration

	// PollInterval is how often an idle relay looks for rows that nothing woke it
	// for. 0 means 100 ms while it receives notifications, and otherwise 20 ms.
	// It looks for scheduled rows at least every second all the same.
	PollInterval time.Duration

	// PollOnly turns PostgreSQL's NOTIFY and LISTEN off. Writers that use
	// PREPARE TRANSACTION need it.
	PollOnly bool
}

func (o *Options) resolve(d database.Dialect) (Options, store.Tables, error) {
	r := *cmp.Or(o, &Options{})
	r.Logger = cmp.Or(r.Logger, slog.Default())
	r.BatchSize = cmp.Or(r.BatchSize, defaultBatchSize)
	r.Lease = cmp.Or(r.Lease, defaultLease)
	tables, err := store.NewTables(d, r.Table)
	faults := []error{err, eventsource.Check(r.Source)}
	if r.BatchSize < 0 || r.BatchSize > maxBatchSize {
		faults = append(faults, fmt.Errorf("field BatchSize is %d, want 0 to %d", r.BatchSize, maxBatchSize))
	}
	if r.Lease < minLease || r.Lease > maxLease {
		faults = append(faults, fmt.Errorf("field Lease is %v, want 0, or %v to %v", r.Lease, minLease, maxLease))
	}
	if r.PollInterval < 0 {
		faults = append(faults, fmt.Errorf("field PollInterval is %v, want 0 or more", r.PollInterval))
	}
	return r, tables, failed("options", errors.Join(faults...))
}

// Outbox is what the outboxes of packages pgxoutbox and sqloutbox have in
// common. It is safe for concurrent use, and needs no closing.
type Outbox struct {
	store *store.Store
	opts  Options

	source atomic.Pointer[string] // for new rows; nil leaves it to the relay

	relayedTo atomic.Pointer[bus.Publisher] // by this process, for telemetry

	opened time.Time
	hintAt atomic.Int64 // the time since opened up to which wake-ups have been spent
	wakes  sync.Map     // of this process's relays: chan struct{} to nothing
}

func init() {
	driver.Register(driver.Constructors[Options, Outbox, Tx]{Open: open, Schema: schema, Tx: newTx})
}

func open(ctx context.Context, db database.DB, opts *Options) (*Outbox, error) {
	resolved, tables, err := opts.resolve(db.Dialect())
	if err != nil {
		return nil, err
	}
	if tables, err = tables.Settle(ctx, db, resolved.Logger); err == nil {
		err = tables.Schema().Prepare(ctx, db, resolved.SkipMigration)
	}
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	resolved.Logger = resolved.Logger.With("table", tables.Name())
	o := &Outbox{store: store.New(db, tables, resolved.Lease), opts: resolved, opened: time.Now()}
	if resolved.Source != "" {
		o.source.Store(&resolved.Source)
	}
	return o, nil
}

func schema(d database.Dialect, opts *Options) (string, error) {
	_, tables, err := opts.resolve(d)
	if err != nil {
		return "", err
	}
	return tables.Schema().SQL(), nil
}

// Relay publishes committed rows to a bus, and deletes each once the broker has
// confirmed it. Relays in any number of processes share the keys between them.
//
// It blocks, and rides out outages of the database and the broker, which show in
// the log and in [Outbox.Health]. When ctx ends it waits for the confirms that
// are under way and returns nil, so close the bus and the pool after that. If
// the bus is closed first, it returns an error that wraps [bus.ErrClosed].
func (o *Outbox) Relay(ctx context.Context, to bus.Publisher) error {
	if b, isBus := to.(*bus.Bus); to == nil || isBus && b == nil {
		return errors.New("outbox: relay: the bus is nil")
	}
	source := o.sourceFor(to)
	o.relayedTo.Store(&to)
	wake := make(chan struct{}, 1)
	o.wakes.Store(wake, nil)
	defer o.wakes.Delete(wake)
	return failed("relay", relay.Run(ctx, relay.Config{
		Store: o.store, Publish: to.Publish, Logger: o.opts.Logger, BatchSize: o.opts.BatchSize,
		PollInterval: o.opts.PollInterval, Listen: !o.opts.PollOnly, Wake: wake, Source: source,
	}))
}

// sourceFor returns the source of a relay to a publisher, or nil if it is not
// known. This process's writers take it too, which saves the relay an update.
func (o *Outbox) sourceFor(to bus.Publisher) *string {
	if source, known := eventsource.Of(to); known && o.opts.Source == "" {
		o.source.Store(&source)
	}
	return o.source.Load()
}

// hintBurst is how many writers in a row may wake the relays, since a
// transaction that rolls back or stays open delivers no notification.
const hintBurst = 4

// hinted runs an insert, which it tells whether to wake other processes' relays,
// and then wakes this one's. Transactions that NOTIFY commit one at a time, under
// a lock that is global to the server, so few of them may.
func (o *Outbox) hinted(insert func(notify bool) error) error {
	now, due := time.Since(o.opened), time.Duration(o.hintAt.Load())
	hint := due-now <= (hintBurst-1)*relay.HintEvery && o.hintAt.CompareAndSwap(int64(due), int64(max(due, now)+relay.HintEvery))
	err := insert(hint && !o.opts.PollOnly)
	if hint || o.opts.PollInterval > relay.HintEvery {
		for wake := range o.wakes.Range {
			relay.Signal(wake.(chan struct{}))
		}
	}
	return err
}

func failed(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("outbox: %s: %w", doing, err)
}
