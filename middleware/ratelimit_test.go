package middleware_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/middleware"
)

func TestRateLimitPacesAllListenersTogether(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, s *scene) {
		s.subscribe(use(middleware.RateLimit(rate.NewLimiter(10, 1))), nil)
		began := time.Now()
		s.publish(series(51, 100)...)
		s.Wait()
		if took := time.Since(began).Round(time.Second); took != 5*time.Second || len(s.handled) != 51 {
			t.Errorf("handled %d in %v, want 51 in 5s", len(s.handled), took)
		}
	})
}

func TestRateLimitLongerThanTheTimeoutCostsNoAttempt(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, s *scene) {
		opts := use(middleware.RateLimit(rate.NewLimiter(1, 1)))
		opts.Timeout, opts.Retry.MaxAttempts = 100*time.Millisecond, 1
		s.subscribe(opts, nil)
		s.publish(series(10, 1)...)
		s.Wait()
		if !slices.Equal(s.handled, series(10, 1)) {
			t.Errorf("handled %v", s.handled)
		}
	})
}

func TestRateLimitLeavesTheHandlerHalfOfItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := middleware.RateLimit(rate.NewLimiter(1, 1))(func(context.Context, raw) error { return nil })
		for _, c := range []struct {
			timeout time.Duration
			want    handler.Outcome
		}{{time.Second, handler.OutcomeDone}, {1900 * time.Millisecond, handler.OutcomeUnavailable}, {2100 * time.Millisecond, handler.OutcomeDone}} {
			ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
			if got, _ := handler.OutcomeOf(h(ctx, raw{})); got != c.want {
				t.Errorf("with %v left: %v, want %v", c.timeout, got, c.want)
			}
			cancel()
		}
	})
}

func TestRateLimitOfZeroPausesUntilItIsRaised(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, s *scene) {
		limiter := rate.NewLimiter(0, 1)
		s.subscribe(use(middleware.RateLimit(limiter)), nil)
		s.publish(1, 2, 3)
		time.Sleep(time.Minute)
		if _, handled := s.progress(); len(handled) != 1 {
			t.Errorf("handled %v while paused, want the burst only", handled)
		}
		limiter.SetLimit(100)
		s.Wait()
		if !slices.Equal(s.handled, []int{1, 2, 3}) {
			t.Errorf("handled %v", s.handled)
		}
	})
}
