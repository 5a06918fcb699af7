package conn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/transports"
)

// TroubleAfter is how long a partition or a coordinator may fail before that is an
// outage rather than an election.
const TroubleAfter = 2 * time.Second

// RetryTimeout is how long a request is retried while the cluster elects a
// leader or loads a group.
const RetryTimeout = 30 * time.Second

// RetryBackoff spaces the tries of a request.
var RetryBackoff = backoff.Policy{Min: 10 * time.Millisecond, Max: time.Second}

// Retry calls try until it works or fails for a reason that will not pass soon.
func Retry[T any](ctx context.Context, try func() (T, error)) (T, error) {
	began := time.Now()
	for failures := 1; ; failures++ {
		result, err := try()
		if err == nil || !Transient(err) || time.Since(began) > RetryTimeout {
			return result, err
		}
		if !RetryBackoff.Wait(ctx, failures) {
			return result, ContextError(ctx, err)
		}
	}
}

// A new topic's leader is listed before it has opened the log, which usually takes less than openingTime.
const openingTime = 50 * time.Millisecond

var openingPace = backoff.Policy{Min: 2 * time.Millisecond, Max: 2 * time.Millisecond}

// RetryLeader is Retry for a request to a leader that may be new. It asks that one often at first.
func RetryLeader[T any](ctx context.Context, try func() (T, error)) (T, error) {
	began := time.Now()
	return Retry(ctx, func() (T, error) {
		for {
			result, err := try()
			opening := IsAny(err, sarama.ErrNotLeaderForPartition, sarama.ErrUnknownTopicOrPartition) && time.Since(began) < openingTime
			if !opening || !openingPace.Wait(ctx, 1) {
				return result, err
			}
		}
	})
}

// RetryErr is Retry for a call with no result.
func RetryErr(ctx context.Context, try func() error) error {
	_, err := Retry(ctx, func() (struct{}, error) { return struct{}{}, try() })
	return err
}

// ContextError returns why ctx ended, with the last failure, if any, beside it.
func ContextError(ctx context.Context, last error) error {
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

// Every calls work at each interval and each signal, until ctx ends.
func Every(ctx context.Context, interval time.Duration, now <-chan struct{}, work func()) {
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

// Signal wakes the reader of a channel with room for one, and never blocks.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
