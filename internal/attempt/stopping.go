package attempt

import (
	"context"
	"errors"
)

// ErrStopping ends a wait for work that has not begun, and now should not.
var ErrStopping = errors.New("this process is handing its work over")

type stoppingKey struct{}

// WithStopping gives ctx a channel that closes when a drain begins. The context
// itself lasts through the drain, for the work that is under way.
func WithStopping(ctx context.Context, stopping <-chan struct{}) context.Context {
	return context.WithValue(ctx, stoppingKey{}, stopping)
}

// Stopping returns the channel of [WithStopping], or nil.
func Stopping(ctx context.Context) <-chan struct{} {
	stopping, _ := ctx.Value(stoppingKey{}).(<-chan struct{})
	return stopping
}
