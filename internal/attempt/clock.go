package attempt

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Clock is a context with a timeout that [Pause] can stop, so that a message is
// not blamed for the time that it queues for a shared resource.
type Clock struct {
	// Values come from the parent and not from inner. Package context would
	// otherwise tie children to inner, and they would report a timeout as a cancel.
	context.Context //nolint:containedctx // it is a context

	inner  context.Context //nolint:containedctx // its cancellation
	cancel context.CancelCauseFunc

	mu       sync.Mutex
	timer    *time.Timer
	deadline time.Time
	pauses   int
	pausedAt time.Time // zero while the clock runs, and once it has run out
}

type clockKey struct{}

var errTimedOut = errors.New("timed out")

// StartClock returns a context that ends after timeout of unpaused time. Call
// [Clock.Stop] to release it.
func StartClock(parent context.Context, timeout time.Duration) *Clock {
	c := &Clock{Context: parent, deadline: time.Now().Add(timeout)}
	c.inner, c.cancel = context.WithCancelCause(parent)
	c.timer = time.AfterFunc(timeout, func() { c.cancel(errTimedOut) })
	return c
}

// Stop cancels the context.
func (c *Clock) Stop() {
	c.cancel(nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer.Stop()
}

// Pause stops the timeout of ctx's attempt until resume is called. Pauses may
// overlap. It does nothing outside an attempt, or if there is no timeout.
func Pause(ctx context.Context) (resume func()) {
	c, ok := ctx.Value(clockKey{}).(*Clock)
	if !ok {
		return func() {}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pauses++; c.pauses == 1 && c.timer.Stop() {
		c.pausedAt = time.Now()
	}
	return sync.OnceFunc(c.resume)
}

func (c *Clock) resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pauses--; c.pauses > 0 || c.pausedAt.IsZero() {
		return
	}
	left := c.deadline.Sub(c.pausedAt)
	c.deadline, c.pausedAt = time.Now().Add(left), time.Time{}
	if c.inner.Err() == nil {
		c.timer.Reset(left)
	}
}

// Deadline moves later by the length of each pause.
func (c *Clock) Deadline() (time.Time, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pausedAt.IsZero() {
		return c.deadline, true
	}
	return c.deadline.Add(time.Since(c.pausedAt)), true
}

// Done implements [context.Context].
func (c *Clock) Done() <-chan struct{} { return c.inner.Done() }

// Err implements [context.Context].
func (c *Clock) Err() error {
	err := c.inner.Err()
	if err != nil && errors.Is(context.Cause(c.inner), errTimedOut) {
		return context.DeadlineExceeded
	}
	return err
}

// Value implements [context.Context].
func (c *Clock) Value(key any) any {
	if key == (clockKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// AfterFunc spares each child context a goroutine.
func (c *Clock) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.inner, f) }
