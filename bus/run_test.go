package bus_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
)

func working(d time.Duration) handler.Func[string] {
	return func(context.Context, handler.Message[string]) error {
		time.Sleep(d)
		return nil
	}
}

func TestListenerCountBoundsHandlersNotPartitions(t *testing.T) {
	for name, c := range map[string]struct {
		opts    bus.SubscribeOptions
		texts   string
		running int
	}{
		"default":   {bus.SubscribeOptions{}, "a b c d e f g h i j k l m n o p q r s t", 16},
		"three":     {bus.SubscribeOptions{ListenerCount: 3}, "a b c d e", 3},
		"one key":   {bus.SubscribeOptions{}, "a1 a2 a3", 1},
		"unordered": {bus.SubscribeOptions{Unordered: true}, "a1 a2 a3", 3},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				s.handle(c.opts, working(time.Second))
				s.send(c.texts)
				if got := s.stats().Running; got != c.running {
					s.Errorf("%d handlers run, want %d", got, c.running)
				}
			})
		})
	}
}

func TestBytesInFlightAreBounded(t *testing.T) {
	for size, want := range map[int]int{100_000: 3, 900_000: 1} {
		play(t, bus.Options{}, func(s *scene) {
			s.handle(bus.SubscribeOptions{MaxBytes: 500_000}, working(time.Second))
			for i := range 20 {
				s.send(fmt.Sprintf("%c%s", 'a'+i, strings.Repeat("x", size)))
			}
			// The partition shares the bound with the side channel for redrives.
			if got := s.stats().InFlight; got != want {
				s.Errorf("%d messages of %d bytes are in flight, want %d", got, size, want)
			}
			s.pass(time.Minute)
			if got := s.stats().Handled; got != 20 {
				s.Errorf("%d were handled, want 20", got)
			}
		})
	}
}

func TestDrainTimeoutCancelsAndCostsNoAttempt(t *testing.T) {
	play(t, bus.Options{DrainTimeout: time.Minute}, func(s *scene) {
		stubborn := true
		s.handle(bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 1}}, func(ctx context.Context, _ handler.Message[string]) error {
			if !stubborn {
				return nil
			}
			<-ctx.Done()
			s.note(context.Cause(ctx).Error())
			return handler.Permanent(ctx.Err())
		})
		s.send("a1 a2")
		began := time.Now()
		s.stop()
		if took := time.Since(began); took != time.Minute {
			s.Errorf("the stop took %v, want the drain timeout", took)
		}
		s.want("a1 bus: the handler outlived the drain timeout")
		s.wantDead()

		stubborn = false
		s.start()
		s.want("a1 a2")
	})
}

func TestAbandonedHandlerStillBlocksItsKey(t *testing.T) {
	play(t, bus.Options{DrainTimeout: time.Second}, func(s *scene) {
		s.handle(bus.SubscribeOptions{}, working(time.Hour))
		s.send("a1")
		s.stop()
		if s.logged("handlers still run") != 1 {
			s.Errorf("the abandoned handler was not logged:\n%s", &s.log)
		}
		s.start()
		s.pass(time.Minute)
		s.want("a1")
		s.pass(2 * time.Hour)
		s.want("a1")
		if got := s.stats().Handled; got != 1 {
			s.Errorf("Handled is %d, want 1: the late result is void", got)
		}
	})
}

func TestCloseDrainsAndLetsHandlersPublish(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{}, func(ctx context.Context, _ handler.Message[string]) error {
			time.Sleep(time.Second)
			return steps.Publish(ctx, s.bus, "b1")
		})
		s.send("a1 a2")
		s.must(s.bus.Close())
		s.want("a1")
		if got := s.stats().Handled; got != 1 {
			s.Errorf("Handled is %d, want 1", got)
		}
	})
}

func TestRunRefusesToRunTwice(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		if err := s.bus.Run(s.Context()); err == nil || errors.Is(err, bus.ErrClosed) {
			s.Errorf("a second Run gave %v", err)
		}
	})
}
