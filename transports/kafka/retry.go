package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/transports"
)

// troubleAfter is how long a partition or a coordinator may fail before that is an
// outage rather than an election.
const troubleAfter = 2 * time.Second

// retryTimeout is how long a request is retried while the cluster elects a
// leader or loads a group.
const retryTimeout = 30 * time.Second

var retryBackoff = backoff.Policy{Min: 10 * time.Millisecond, Max: time.Second}

// retry calls try until it works or fails for a reason that will not pass soon.
func retry[T any](ctx context.Context, try func() (T, error)) (T, error) {
	began := time.Now()
	for failures := 1; ; failures++ {
		result, err := try()
		if err == nil || !transient(err) || time.Since(began) > retryTimeout {
			return result, err
		}
		if !retryBackoff.Wait(ctx, failures) {
			return result, contextError(ctx, err)
		}
	}
}

func retryErr(ctx context.Context, try func() error) error {
	_, err := retry(ctx, func() (struct{}, error) { return struct{}{}, try() })
	return err
}

// contextError returns why ctx ended, with the last failure, if any, beside it.
func contextError(ctx context.Context, last error) error {
	cause := context.Cause(ctx)
	if !errors.Is(cause, ctx.Err()) && !errors.Is(cause, transports.ErrClosed) {
		cause = fmt.Errorf("%w: %w", cause, ctx.Err())
	}
	switch {
	case last == nil:
		return cause
	case errors.Is(last, ctx.Err()):
		return last
	default:
		return fmt.Errorf("%w, after: %w", cause, last)
	}
}

// every calls work at each interval and each signal, until ctx ends.
func every(ctx context.Context, interval time.Duration, now <-chan struct{}, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-now:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return
		}
		work()
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
