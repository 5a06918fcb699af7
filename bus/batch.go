package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lanebus/lanebus/bus/internal/dispatch"
	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

const (
	defaultBatchSize = 100
	defaultBatchWait = 50 * time.Millisecond
	maxBatchSize     = 10_000
)

// Batch sizes the calls of a batch handler.
type Batch struct {
	// Size is the most messages in one call, up to 10,000. 0 means 100.
	Size int

	// Wait is the longest that a message waits for its batch to fill. 0 means 50 ms.
	Wait time.Duration
}

// SubscribeBatch is [Topic.Subscribe] for a handler that takes many messages at
// once, as a bulk write does. ListenerCount is then the number of batches at
// once, and Timeout applies to each call. Middleware still runs once for each
// message, around the call, and sees that message's own result.
func (t Topic[T]) SubscribeBatch(ctx context.Context, b *Bus, name string, h handler.BatchFunc[T], batch Batch, opts *SubscribeOptions) error {
	switch {
	case h == nil:
		return subscribeFailed(name, t.Name, errors.New("the handler is nil"))
	case batch.Size < 0 || batch.Size > maxBatchSize:
		return subscribeFailed(name, t.Name, fmt.Errorf("field Batch.Size is %d, want 0 to %d", batch.Size, maxBatchSize))
	case batch.Wait < 0:
		return subscribeFailed(name, t.Name, fmt.Errorf("field Batch.Wait is %v, want 0 or more", batch.Wait))
	}
	batch = Batch{Size: cmp.Or(batch.Size, defaultBatchSize), Wait: cmp.Or(batch.Wait, defaultBatchWait)}
	codec := t.codec()
	h = withReceived(withLineage(h))
	spec := transports.Subscription{Topic: t.Name, Config: t.config(), Name: name}
	return b.subscribe(ctx, spec, opts, batch, func(d *dispatch.Dispatcher) lanes.Runner {
		return dispatch.Batch(d, func(raw handler.Message[[]byte]) (handler.Message[T], error) { return decode(codec, &raw) }, h)
	})
}
