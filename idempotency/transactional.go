package idempotency

import (
	"context"
	"fmt"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency/internal/call"
	"github.com/lanebus/lanebus/internal/attempt"
)

// TxStore keeps the records of [Transactional] in the database that handlers write to.
type TxStore[Tx any] interface {
	// Once records key and calls work in one transaction, which it commits if work
	// returns nil and rolls back otherwise, also on a panic. If key is marked
	// already it returns nil without calling work. While another transaction
	// holds key it waits or fails. An empty key is never marked.
	//
	// A failure of the store, at any point, is [handler.Unavailable].
	Once(ctx context.Context, key Key, work func(Tx) error) error
}

// Transactional returns a handler that runs h once for each key, in a
// transaction that also holds the key's record. h must leave committing and
// rolling back to it. Nil commits; every other result rolls back,
// [handler.Ignore] included. It panics on a nil argument or a bad option.
func Transactional[Tx, T any](store TxStore[Tx], h func(context.Context, Tx, handler.Message[T]) error, opts *Options) handler.Func[T] {
	if store == nil || h == nil {
		panic("idempotency: Transactional needs a store and a handler")
	}
	o := opts.resolve()
	return func(ctx context.Context, m handler.Message[T]) error {
		key, ran := o.keyOf(kindRecord, &m.Meta), false
		ctx = call.With(ctx, nameOf(key, &m.Meta))
		err := store.Once(ctx, key, func(tx Tx) error {
			ran = true
			return h(ctx, tx, m)
		})
		if err == nil && !ran {
			attempt.MarkRepeat(ctx)
			o.OnDuplicate(ctx, m.Meta)
		}
		return err
	}
}

// nameOf stands in for a missing key. A lane retries one message at a time, so
// this confuses only messages that have no ID, no lane and the same time.
func nameOf(key Key, meta *handler.Meta) string {
	if key != "" {
		return string(key)
	}
	return fmt.Sprintf("%q %q %q %q %d", meta.Subscription, meta.Topic, meta.Key, meta.ID, meta.Time.UnixNano())
}
