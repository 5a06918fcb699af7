package middleware_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/middleware"
)

var quiet = slog.New(slog.DiscardHandler)

func TestBreakerRidesOutAnOutageLongerThanAllRetries(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, s *scene) {
		var up atomic.Bool
		var log strings.Builder
		s.subscribe(use(middleware.CircuitBreaker(&middleware.BreakerOptions{Name: "bank", Logger: slog.New(slog.NewTextHandler(&log, nil))})), func(int) error {
			if !up.Load() {
				return errDown
			}
			return nil
		})
		s.publish(series(40, 25)...)
		time.Sleep(10 * time.Minute)
		// Ten keys fail once each, and then there is at most one trial in 10 s.
		if calls, _ := s.progress(); calls < 20 || calls > 10+10+60 {
			t.Errorf("the handler was called %d times during the outage", calls)
		}
		if err := s.Health(t.Context()); err == nil || !strings.Contains(err.Error(), "unavailable") {
			t.Errorf("health during the outage is %v", err)
		}

		up.Store(true)
		if dead := bustest.DeadLettered(s.Bus, numbers); len(dead) != 0 {
			t.Errorf("dead-lettered %+v", dead)
		}
		slices.SortStableFunc(s.handled, func(a, b int) int { return a/100 - b/100 })
		if !slices.Equal(s.handled, series(40, 25)) {
			t.Errorf("handled, by key: %v", s.handled)
		}
		if text := log.String(); strings.Count(text, "opened") != 1 || strings.Count(text, "closed") != 1 || !strings.Contains(text, "bank") {
			t.Errorf("the log is %s", text)
		}
	})
}

func TestBreakerLetsOnePoisonMessageBeDeadLettered(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, s *scene) {
		s.subscribe(use(middleware.CircuitBreaker(nil)), func(n int) error {
			if n == 0 {
				return errors.New("poison")
			}
			return nil
		})
		s.publish(series(30, 1)...) // one key, so 29 wait behind it
		dead := bustest.DeadLettered(s.Bus, numbers)
		if len(dead) != 1 || dead[0].Attempt != 5 || len(s.handled) != 29 {
			t.Errorf("dead-lettered %+v and handled %v", dead, s.handled)
		}
	})
}

func TestBreakerCountsOnlyWhatSpeaksOfTheDependency(t *testing.T) {
	declined := errors.New("card declined")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		result    error
		cancelled bool
		opens     bool
	}{
		"error":       {result: errDown, opens: true},
		"unavailable": {result: handler.Unavailable(errDown), opens: true},
		"timeout":     {result: context.DeadlineExceeded, opens: true},
		"permanent":   {result: handler.Permanent(errDown)},
		"ignored":     {result: handler.Ignore("not ours")},
		"not chosen":  {result: declined},
		"stopping":    {result: context.Canceled, cancelled: true},
	} {
		h := middleware.CircuitBreaker(&middleware.BreakerOptions{
			Failures: 1, OpenFor: time.Hour, Logger: quiet, IsFailure: func(err error) bool { return !errors.Is(err, declined) },
		})(func(context.Context, raw) error { return c.result })
		ctx := t.Context()
		if c.cancelled {
			ctx = cancelled
		}
		if err := h(ctx, raw{}); !errors.Is(err, c.result) {
			t.Errorf("%s: the first result is %v", name, err)
		}
		if err := h(ctx, raw{}); errors.Is(err, middleware.ErrCircuitOpen) != c.opens {
			t.Errorf("%s: the second result is %v", name, err)
		}
	}
}

func TestBreakerSurvivesATrialThatPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breaker := middleware.CircuitBreaker(&middleware.BreakerOptions{Failures: 1, OpenFor: time.Second, Logger: quiet})
		for range 2 {
			func() {
				defer func() {
					if recover() == nil {
						t.Error("the handler was not called, or its panic was swallowed")
					}
				}()
				_ = breaker(func(context.Context, raw) error { panic("boom") })(t.Context(), raw{})
			}()
			time.Sleep(2 * time.Second)
		}
		must(t, breaker(func(context.Context, raw) error { return nil })(t.Context(), raw{}))
	})
}

func TestBreakerSurvivesATrialThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breaker := middleware.CircuitBreaker(&middleware.BreakerOptions{Failures: 1, OpenFor: time.Second, Logger: quiet})
		call := func(h handler.Raw) error { return breaker(h)(t.Context(), raw{}) }
		succeed := func(context.Context, raw) error { return nil }
		_ = call(func(context.Context, raw) error { return errDown })
		time.Sleep(2 * time.Second)
		go func() { _ = call(func(ctx context.Context, _ raw) error { <-ctx.Done(); return ctx.Err() }) }()
		synctest.Wait()
		if err := call(succeed); !errors.Is(err, middleware.ErrCircuitOpen) {
			t.Errorf("a second trial began within the pause: %v", err)
		}
		time.Sleep(time.Second)
		must(t, call(succeed))
		must(t, call(succeed))
	})
}

func TestBreakerIsClosedByATrialSlowerThanItsPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bustest.New(t, &bustest.Options{RealDelays: true, Timeout: time.Hour})
		recovery := time.Now().Add(5 * time.Second)
		opts := use(middleware.CircuitBreaker(&middleware.BreakerOptions{Failures: 1, OpenFor: time.Second, Logger: quiet}))
		must(t, numbers.Subscribe(t.Context(), b.Bus, "sub", func(context.Context, handler.Message[int]) error {
			if time.Now().Before(recovery) {
				return errDown
			}
			time.Sleep(time.Minute)
			return nil
		}, &opts))
		must(t, numbers.Publish(t.Context(), b, series(200, 10)...))
		b.Wait() // one at a time, they would take over three hours
		if got := b.Stats()[0]; got.Handled != 200 || time.Since(recovery) > 20*time.Minute {
			t.Errorf("%d were handled in %v", got.Handled, time.Since(recovery))
		}
	})
}
