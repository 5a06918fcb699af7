package handler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// BatchFunc handles several messages at once. One key's messages are adjacent
// and in order, and no other batch holds that key meanwhile.
//
// Nil acknowledges them all, and a [BatchError] fails some. Any other error
// fails all, so the function must then have kept none of its writes: unless the
// error is [Unavailable], the bus calls it again with halves of the batch until
// the messages at fault stand alone, and only those use an attempt.
type BatchFunc[T any] func(context.Context, []Message[T]) error

// ErrHeld is what middleware around a batch handler gets for a message that was
// left undone through no fault of its own, as behind a failed message of its
// key. The message comes again whatever the middleware returns.
var ErrHeld = Unavailable(errors.New("held back in its batch"))

// BatchError fails the messages at its indexes, each with its own outcome, and
// acknowledges the others. A key's messages that come after a failed one are
// delivered again after it, so the handler must leave them undone.
type BatchError map[int]error

func (e BatchError) Error() string {
	if len(e) == 0 {
		return "no message of the batch failed"
	}
	first := slices.Min(slices.Collect(maps.Keys(e)))
	return fmt.Sprintf("%d messages of the batch failed; at index %d: %v", len(e), first, e[first])
}
