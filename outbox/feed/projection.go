package feed

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/keyhash"
	"github.com/lanebus/lanebus/internal/sqlstore"
	"github.com/lanebus/lanebus/transports"
)

// maxTransaction ends a batch of slow handlers early, so that it keeps no lock for long.
const maxTransaction = 250 * time.Millisecond

// NewProjection returns a feed that calls apply for each event, in a transaction
// that also moves the checkpoint, so apply's writes happen exactly once. One
// transaction covers many events, and apply must leave ending it to the feed.
//
// Nil and [handler.Ignore] go on to the next event. After any other result the
// writes are rolled back, and the segment retries that event until it succeeds.
func NewProjection[Tx, E any](store *Store[Tx], name string, source Source[E], apply func(context.Context, Tx, Event[E]) error, opts *Options) (*Feed[Tx], error) {
	var fault error
	if apply == nil {
		fault = errors.New("the handler is nil")
	}
	_, native := store.parts()
	return newFeed(store, name, source, opts, func(w *worker) sink[E] {
		return (&projector[Tx, E]{worker: w, native: native, apply: apply}).project
	}, fault)
}

type projector[Tx, E any] struct {
	*worker
	native func(database.Tx) Tx
	apply  func(context.Context, Tx, Event[E]) error
}

// project keeps what came before a failure, so that the checkpoint stands right
// before the event at fault.
func (p *projector[Tx, E]) project(ctx context.Context, events []Event[E]) error {
	sound, err := p.transact(ctx, events)
	if err != nil && sound > 0 && !errors.Is(err, sqlstore.ErrFenced) {
		if earlier := p.project(ctx, events[:sound]); earlier != nil {
			return earlier
		}
	}
	return err
}

// transact applies events from the front. After a failure, sound is how many
// are worth trying again by themselves.
func (p *projector[Tx, E]) transact(ctx context.Context, events []Event[E]) (sound int, err error) {
	moved := p.lease
	advance := func(tx database.Tx, to int64) error {
		if err := p.store.Advance(ctx, tx, moved, to); err != nil {
			return fmt.Errorf("move the checkpoint: %w", err)
		}
		moved.Position = to
		return nil
	}
	err = p.store.InTx(ctx, func(tx database.Tx) error {
		// Moving the checkpoint first locks out a take-over and a reset.
		if err := advance(tx, events[len(events)-1].Position); err != nil {
			return err
		}
		native, started := p.native(tx), time.Now()
		for i, e := range events {
			if segmentOf(e.Key, e.Position, p.opts.Segments) != p.lease.Shard {
				continue
			}
			err := p.shielded(func() error { return p.apply(ctx, native, e) })
			if failure(err) {
				sound = i
				return fmt.Errorf("apply the event at position %d: %w", e.Position, err)
			}
			sound = (i + 1) / 2 // a failed commit does not say which event caused it
			if i < len(events)-1 && (time.Since(started) > maxTransaction || p.mustStop()) {
				return advance(tx, e.Position)
			}
		}
		return nil
	})
	if err == nil {
		p.lease = moved
	}
	return sound, err
}

// segmentOf must never change: stored checkpoints depend on it.
func segmentOf(key string, position int64, segments int) int64 {
	if key == "" {
		return position % int64(segments)
	}
	return int64(keyhash.Partition(transports.Murmur2, key, segments))
}

func failure(err error) bool {
	outcome, _ := handler.OutcomeOf(err)
	return outcome != handler.OutcomeDone && outcome != handler.OutcomeIgnored
}
