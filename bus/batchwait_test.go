package bus_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/attempt"
)

func TestBatchStartsOnceAnyPartitionCanAddNoMore(t *testing.T) {
	for name, opts := range map[string]bus.SubscribeOptions{"by count": {Window: 50}, "by bytes": {MaxBytes: 30_000}} {
		t.Run(name, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				topic := bus.Topic[string]{Name: "two", Key: steps.Key, Partitions: 2}
				s.must(topic.SubscribeBatch(s.Context(), s.bus, "sub", func(context.Context, []handler.Message[string]) error { return nil },
					bus.Batch{Size: 2000, Wait: time.Minute}, &opts))
				s.must(topic.Publish(s.Context(), s.bus, "a"))
				s.pass(time.Second)
				s.must(topic.Publish(s.Context(), s.bus, strings.Fields(strings.Repeat("d ", 300))...))
				s.pass(time.Second)
				got := s.stats()
				if got.Handled < 200 {
					s.Errorf("%d were handled, want all but the last window's", got.Handled)
				}
			})
		})
	}
}

func TestNoMessageWaitsLongerThanItsBatchsWait(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handleBatches(10, bus.SubscribeOptions{}, func([]string) error {
			time.Sleep(2 * time.Second)
			return nil
		})
		s.send("a1")
		s.pass(1500 * time.Millisecond)
		s.send("a2")
		s.pass(1400 * time.Millisecond)
		s.send("b1")
		s.pass(100 * time.Millisecond)
		s.want("a1 b1,a2")
		s.pass(time.Minute)
	})
}

func TestABatchsMiddlewareDoesNotNest(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		deepest := 0
		measure := func(next handler.Raw) handler.Raw {
			return func(ctx context.Context, m handler.Message[[]byte]) error {
				deepest = max(deepest, runtime.Callers(0, make([]uintptr, 100)))
				return next(ctx, m)
			}
		}
		s.handleBatches(1000, bus.SubscribeOptions{Middleware: []handler.Middleware{measure}}, succeed)
		s.send(strings.Repeat("a ", 1000))
		s.pass(time.Minute)
		if handled := s.stats().Handled; handled != 1000 || deepest > 20 {
			s.Errorf("%d were handled with up to %d frames, want 1000 and a few", handled, deepest)
		}
	})
}

func TestRepeatsAreCountedApart(t *testing.T) {
	skipB := func(next handler.Raw) handler.Raw {
		return func(ctx context.Context, m handler.Message[[]byte]) error {
			if m.Key == "b" {
				attempt.MarkRepeat(ctx)
				return nil
			}
			return next(ctx, m)
		}
	}
	opts := bus.SubscribeOptions{Middleware: []handler.Middleware{skipB}}
	for _, subscribe := range []func(*scene){
		func(s *scene) { s.handle(opts, failOn("", nil)) },
		func(s *scene) { s.handleBatches(3, opts, succeed) },
	} {
		play(t, bus.Options{}, func(s *scene) {
			subscribe(s)
			s.send("a b c")
			if got := s.stats(); got.Handled != 2 || got.Repeats != 1 {
				s.Errorf("Stats is %+v, want 2 handled and 1 repeat", got)
			}
		})
	}
}

func TestAPausedAttemptIsNeitherTimedOutNorOverdue(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{Timeout: time.Second}, func(ctx context.Context, _ handler.Message[string]) error {
			resume := attempt.Pause(ctx)
			time.Sleep(time.Minute)
			resume()
			return ctx.Err()
		})
		s.send("a")
		s.pass(30 * time.Second)
		s.wantHealth("")
		s.pass(time.Minute)
		if got := s.stats(); got.Handled != 1 || got.Retried != 0 {
			s.Errorf("Stats is %+v, want it handled at the first attempt", got)
		}
	})
}
