package bustest

import (
	"context"
	"errors"
	"fmt"

	"github.com/lanebus/lanebus/outbox"
)

var errRowsWait = errors.New("rows wait in the outbox")

// Relay runs an outbox's relay into the bus until the test ends, and makes
// [Bus.Wait] wait for its committed rows too. Rows that are scheduled for a
// later time are not waited for. Pass the Outbox field of either kind of outbox.
func (b *Bus) Relay(box *outbox.Outbox) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.outboxes = append(b.outboxes, box)
	b.start(func(ctx context.Context) error { return box.Relay(ctx, b.Bus) })
}

// outboxesEmpty returns nil, [errRowsWait] with the reasons, or a database's error.
func (b *Bus) outboxesEmpty(ctx context.Context) error {
	b.mu.Lock()
	boxes := b.outboxes
	b.mu.Unlock()
	for _, box := range boxes {
		// Wait's deadline must not turn the reasons into a bare timeout.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), b.timeout)
		status, err := box.Status(ctx)
		cancel()
		if err != nil {
			return err
		}
		if status.Pending > 0 {
			return fmt.Errorf("%d %w; parked: %+v; troubles: %+v", status.Pending, errRowsWait, status.Parked, status.Troubles)
		}
	}
	return nil
}
