package middleware

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/lanebus/lanebus/handler"
)

var errRateLimited = errors.New("middleware: held back by the rate limit")

// RateLimit makes each attempt wait for a token of limiter, which subscriptions
// may share and the program may adjust while they run. It panics if limiter is nil.
//
// Waiting never costs an attempt. A message that would spend more than half of
// its Timeout waiting goes back to its lane instead, so that the handler keeps
// the other half.
func RateLimit(limiter *rate.Limiter) handler.Middleware {
	if limiter == nil {
		panic("middleware: RateLimit needs a limiter")
	}
	return func(next handler.Raw) handler.Raw {
		return func(ctx context.Context, m handler.Message[[]byte]) error {
			if err := takeToken(ctx, limiter); err != nil {
				return handler.Unavailable(err)
			}
			return next(ctx, m)
		}
	}
}

func takeToken(ctx context.Context, limiter *rate.Limiter) error {
	now := time.Now()
	waitCtx := ctx
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		waitCtx, cancel = context.WithDeadline(ctx, now.Add(deadline.Sub(now)/2))
		defer cancel()
	}
	// Wait refuses at once, taking no token, what cannot be granted in time. A
	// limit of 0 would make it wait for ever, deaf to a later SetLimit.
	limit := limiter.Limit()
	if limit <= 0 {
		if limiter.Allow() {
			return nil
		}
		return fmt.Errorf("%w of 0 a second", errRateLimited)
	}
	if err := limiter.Wait(waitCtx); err != nil {
		return fmt.Errorf("%w of %v a second: %w", errRateLimited, limit, err)
	}
	return nil
}
