package bus_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
)

var errBoom = errors.New("boom")

func failOn(text string, err error) handler.Func[string] {
	return func(_ context.Context, m handler.Message[string]) error {
		if m.Data == text {
			return err
		}
		return nil
	}
}

func TestRetriesBackOffThenDeadLetter(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		var last time.Time
		s.handle(bus.SubscribeOptions{ListenerCount: 1, Retry: bus.Retry{Delay: time.Second, MaxDelay: 5 * time.Second}},
			func(_ context.Context, m handler.Message[string]) error {
				if m.Data != "a1" {
					return nil
				}
				if m.Attempt > 1 {
					base := min(time.Second<<(m.Attempt-2), 5*time.Second)
					if gap := time.Since(last); gap < base*4/5 || gap > min(base*6/5, 5*time.Second) {
						s.Errorf("attempt %d came after %v, want about %v", m.Attempt, gap, base)
					}
				}
				last = time.Now()
				return errBoom
			})
		s.send("a1 a2 b1")
		s.want("a1 b1")
		if held := s.stats().HeldKeys; len(held) != 1 || held[0].Key != "a" || held[0].Waiting != 2 || held[0].Attempts != 1 || held[0].LastError != "boom" {
			s.Errorf("HeldKeys is %+v, want key a with its error", held)
		}
		s.pass(time.Minute)
		s.want("a1 a1 a1 a1 a2")
		s.wantDead("a1/5/boom")
		if got := s.stats(); got.Handled != 2 || got.Retried != 4 || got.DeadLettered != 1 || got.InFlight != 0 || got.HeldKeys != nil {
			s.Errorf("Stats is %+v", got)
		}
	})
}

func TestHandlerChoosesTheOutcome(t *testing.T) {
	for name, c := range map[string]struct {
		err    error
		events string
		dead   []string
	}{
		"permanent":         {handler.Permanent(errBoom), "a1 a2", []string{"a1/1/boom"}},
		"wrapped permanent": {fmt.Errorf("x: %w", handler.Permanent(errBoom)), "a1 a2", []string{"a1/1/x: boom"}},
		"retry after":       {handler.RetryAfter(40*time.Second, errBoom), "a1 a1", nil},
		"unavailable for":   {handler.Unavailable(handler.RetryAfter(9*time.Second, errBoom)), "a1 a1 a1 a1 a1 a1 a1", nil},
		"ignore":            {handler.Ignore("not mine"), "a1 a2", nil},
		"nil pointer":       {(*pointerError)(nil), "a1 a1 a1 a1 a1 a2", []string{"a1/5/<nil>"}},
		"huge text":         {handler.Permanent(errors.New("\xff" + strings.Repeat("é", 1<<20))), "a1 a2", []string{"a1/1/?" + strings.Repeat("é", 1022) + "…"}},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				s.handle(bus.SubscribeOptions{}, failOn("a1", c.err))
				s.send("a1 a2")
				s.pass(time.Minute)
				s.want(c.events)
				s.wantDead(c.dead...)
			})
		})
	}
}

type pointerError struct{ text string }

func (e *pointerError) Error() string { return e.text }

func TestOutageUsesNoAttemptAndShowsInHealth(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		var up atomic.Bool
		s.handle(bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 1}}, func(_ context.Context, m handler.Message[string]) error {
			if m.Attempt != 1 {
				s.Errorf("Attempt is %d, want 1", m.Attempt)
			}
			if up.Load() {
				return nil
			}
			return handler.Unavailable(errBoom)
		})
		s.send("a1")
		s.wantHealth("")
		s.pass(time.Hour)
		s.wantHealth("a dependency is unavailable: boom")
		up.Store(true)
		s.pass(time.Minute)
		s.wantHealth("")
		s.wantDead()
		if s.stats().Handled != 1 || s.logged("WARN") != 1 || s.logged("recovered") != 1 {
			s.Errorf("want one message handled, one warning and one recovery; got %+v and\n%s", s.stats(), &s.log)
		}
	})
}

func TestForeverNeverDeadLettersAndAFullWindowIsReported(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{Window: 2, Retry: bus.Retry{MaxAttempts: bus.Forever}}, failOn("a1", errBoom))
		s.send("a1 a2 b1")
		s.pass(time.Hour)
		s.wantDead()
		s.wantHealth(`behind key "a"`)
		if s.logged("stalled") != 1 {
			s.Errorf("the stall was not logged once:\n%s", &s.log)
		}
	})
}

func TestMessageWaitsForItsDeadLetter(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.transport.refuseDeadLetters(errors.New("disk full"))
		s.handle(bus.SubscribeOptions{ListenerCount: 1}, failOn("a1", handler.Permanent(errBoom)))
		s.send("a1 a2 b1")
		s.pass(time.Hour)
		s.want("a1 b1")
		s.wantHealth("disk full")

		s.transport.refuseDeadLetters(nil)
		s.pass(time.Minute)
		s.want("a2")
		s.wantDead("a1/1/boom")
		s.wantHealth("")
	})
}

func TestPanicAndGoexitAreFailures(t *testing.T) {
	for cause, misbehave := range map[string]func(){
		"panic: boom":                       func() { panic(errBoom) },
		"the handler called runtime.Goexit": runtime.Goexit,
	} {
		play(t, bus.Options{}, func(s *scene) {
			s.handle(bus.SubscribeOptions{ListenerCount: 1, Retry: bus.Retry{MaxAttempts: 2}}, func(_ context.Context, m handler.Message[string]) error {
				if m.Data == "a1" {
					misbehave()
				}
				return nil
			})
			s.send("a1 a2")
			s.pass(time.Minute)
			s.want("a1 a1 a2")
			s.wantDead("a1/2/" + cause)
		})
	}
}

func TestKeyWaitsForAHandlerThatOutlivesItsTimeout(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{Timeout: time.Second}, func(ctx context.Context, m handler.Message[string]) error {
			if m.Data == "a1" {
				<-ctx.Done()
				s.note("timeout")
				time.Sleep(time.Hour)
			}
			return nil
		})
		s.send("a1 a2")
		s.pass(time.Minute)
		s.want("a1 timeout")
		s.wantHealth("ignores its timeout")
		s.pass(time.Hour)
		s.want("a2")
		s.wantHealth("")
	})
}

func TestTTLDropsWhatGrewOldWhileItWaited(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{TTL: time.Minute}, failOn("a1", handler.RetryAfter(61*time.Second, errBoom)))
		s.send("a1 a2")
		s.pass(30 * time.Second)
		s.send("a3")
		s.pass(time.Minute)
		s.want("a1 a3")
		if got := s.stats(); got.Expired != 2 || got.Handled != 1 {
			s.Errorf("Stats is %+v, want 2 expired and 1 handled", got)
		}
	})
}

func TestMiddlewareRunsPerAttemptBusFirst(t *testing.T) {
	var current *scene
	trace := func(name string) handler.Middleware {
		return func(next handler.Raw) handler.Raw {
			return func(ctx context.Context, m handler.Message[[]byte]) error {
				current.note(name + m.Headers["h"])
				m.Headers["h"] += "'"
				return next(ctx, m)
			}
		}
	}
	play(t, bus.Options{Middleware: []handler.Middleware{trace("bus1"), trace("bus2")}}, func(s *scene) {
		current = s
		s.handle(bus.SubscribeOptions{Middleware: []handler.Middleware{trace("own")}, Retry: bus.Retry{MaxAttempts: 2}}, failOn("a1", errBoom))
		s.must(steps.PublishMessages(s.Context(), s.bus, handler.Message[string]{Meta: handler.Meta{Headers: map[string]string{"h": ""}}, Data: "a1"}))
		s.pass(time.Minute)
		s.want("bus1 bus2' own'' a1 bus1 bus2' own'' a1")
	})
}

func TestHandlerThatWritesIntoItsBytesSpoilsNothing(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		raw := bus.Topic[[]byte]{Name: steps.Name}
		s.must(raw.Subscribe(s.Context(), s.bus, "sub", func(_ context.Context, m handler.Message[[]byte]) error {
			s.note(string(m.Data))
			clear(m.Data)
			return errBoom
		}, &bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 2}}))
		s.must(raw.Publish(s.Context(), s.bus, []byte("a1")))
		s.pass(time.Minute)
		s.want("a1 a1")
		s.wantDead("a1/2/boom")
	})
}

func TestKeyThatKeepsFailingIsLoggedBeforeItsWindowFills(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		mended := time.Now().Add(time.Hour)
		s.handle(bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: bus.Forever}}, func(context.Context, handler.Message[string]) error {
			if time.Now().Before(mended) {
				return errBoom
			}
			return nil
		})
		s.send("a1")
		s.pass(20 * time.Second)
		if s.logged("level=WARN") != 0 {
			s.Errorf("a short run of failures was logged:\n%s", &s.log)
		}
		s.pass(30 * time.Minute)
		if s.logged("level=WARN") != 1 || s.logged(`key \"a\"`) != 1 || s.logged("boom") != 1 {
			s.Errorf("the key and its error were not logged once:\n%s", &s.log)
		}
		s.wantHealth("")
		s.pass(time.Hour)
		if s.logged("recovered") != 1 {
			s.Errorf("the recovery was not logged once:\n%s", &s.log)
		}
	})
}

func TestHandlerThatHangsWithNoTimeoutIsLogged(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{}, func(_ context.Context, m handler.Message[string]) error {
			if m.Data == "a4" {
				time.Sleep(time.Hour)
			}
			time.Sleep(40 * time.Second)
			return nil
		})
		s.send("a1 a2 a3 a4")
		s.pass(2 * time.Minute)
		if s.logged("level=WARN") != 0 {
			s.Errorf("a busy key was taken for a hung one:\n%s", &s.log)
		}
		s.pass(30 * time.Minute)
		if s.logged("level=WARN") != 1 || s.logged(`key \"a\"`) != 1 {
			s.Errorf("the key was not logged once:\n%s", &s.log)
		}
		s.wantHealth("")
		s.pass(time.Hour)
	})
}
