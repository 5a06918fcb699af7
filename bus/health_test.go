package bus_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
)

func (s *scene) wantReady(ready bool) {
	s.Helper()
	if err := s.bus.Ready(s.Context()); (err == nil) != ready {
		s.Fatalf("Ready is %v, want ready: %v", err, ready)
	}
}

// wantStuck checks the stuck keys, each as key/reason/error.
func (s *scene) wantStuck(want string) {
	s.Helper()
	var got []string
	for _, k := range s.stats().Stuck {
		if k.For <= 0 {
			s.Errorf("key %q has been stuck for %v", k.Key, k.For)
		}
		got = append(got, fmt.Sprint(k.Key, "/", k.Reason, "/", k.LastError))
	}
	if strings.Join(got, " ") != want {
		s.Fatalf("the stuck keys are %q, want %q", got, want)
	}
}

func failKeys(keys string, err error) handler.Func[string] {
	return func(_ context.Context, m handler.Message[string]) error {
		if strings.Contains(keys, m.Key) {
			return err
		}
		return nil
	}
}

func TestALongBacklogIsHealthy(t *testing.T) {
	for name, key := range map[string]func(string) string{
		"distinct keys": func(s string) string { return s },
		"no keys":       nil,
		"twenty keys":   func(s string) string { return s[len(s)-2:] },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				topic := bus.Topic[string]{Name: "work", Key: key}
				var texts []string
				for i := range 10_000 {
					texts = append(texts, fmt.Sprintf("%d-%02d", i, i%20))
				}
				s.must(topic.Publish(s.Context(), s.bus, texts...))
				s.must(topic.Subscribe(s.Context(), s.bus, "sub", func(context.Context, handler.Message[string]) error {
					time.Sleep(500 * time.Millisecond)
					return nil
				}, nil))
				for range 10 {
					s.pass(5 * time.Second)
					s.wantHealth("")
				}
				if held := s.stats().HeldKeys; len(held) == 0 || s.logged("WARN") > 0 {
					s.Errorf("want the backlog in Stats and no warning; got %+v and\n%s", held, &s.log)
				}
			})
		})
	}
}

func TestABusyKeyIsVisibleAndHealthy(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{}, func(context.Context, handler.Message[string]) error {
			time.Sleep(20 * time.Millisecond)
			return nil
		})
		s.send(strings.Repeat("a ", 5000) + "b")
		s.pass(time.Minute)
		s.wantHealth("")
		s.wantStuck("a/busy/")
		s.pass(time.Minute)
		s.wantStuck("")
	})
}

func TestAFailingKeyThatCrowdsItsPartitionIsNamedAndStaysReady(t *testing.T) {
	for name, err := range map[string]error{"retries": errBoom, "slow retries": handler.RetryAfter(time.Hour, errBoom)} {
		t.Run(name, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				s.handle(bus.SubscribeOptions{}, failKeys("a", err))
				s.send(strings.Repeat("a ", 5000) + "b c")
				s.pass(10 * time.Second)
				for range 100 {
					s.pass(700 * time.Millisecond)
					s.wantHealth(`behind key "a"`)
					s.wantHealth("boom")
					s.wantReady(true)
					s.wantStuck("a/failing/boom")
				}
				if s.logged("crowds its partition") != 1 {
					s.Errorf("the stall was logged %d times, want once", s.logged("crowds its partition"))
				}
			})
		})
	}
}

func TestSeveralFailingKeysCrowdAPartitionTogether(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{Window: 100, Retry: bus.Retry{MaxAttempts: bus.Forever}}, failKeys("abc", errBoom))
		s.send(strings.Repeat("a b b c ", 100) + "d")
		s.pass(time.Minute)
		s.wantHealth(`behind key "b"`)
		s.wantReady(true)
	})
}

func TestAFailingKeyCrowdsAPartitionByItsBytes(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{MaxBytes: 100_000, Retry: bus.Retry{MaxAttempts: bus.Forever}}, failKeys("a", errBoom))
		s.send(strings.Repeat(strings.Repeat("a", 30_000)+" ", 10) + "b")
		s.pass(time.Minute)
		s.wantHealth(`behind key "a"`)
	})
}

func TestOneBadKeyAmongGoodOnesIsVisibleAndHealthy(t *testing.T) {
	for want, c := range map[string]struct {
		opts bus.SubscribeOptions
		bad  func() error
	}{
		"a/failing/boom":     {bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: bus.Forever}}, func() error { return errBoom }},
		"a/unavailable/boom": {bus.SubscribeOptions{}, func() error { return handler.Unavailable(errBoom) }},
		"a/hung/":            {bus.SubscribeOptions{}, func() error { time.Sleep(time.Hour); return nil }},
		"a/overdue/":         {bus.SubscribeOptions{Timeout: time.Second}, func() error { time.Sleep(time.Hour); return nil }},
	} {
		t.Run(want, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				s.handle(c.opts, func(_ context.Context, m handler.Message[string]) error {
					if m.Key == "a" {
						return c.bad()
					}
					return nil
				})
				s.send("a")
				for range 10 {
					s.pass(10 * time.Second)
					s.wantReady(true)
					s.send("b")
					s.wantHealth("")
				}
				s.wantStuck(want)
				if s.logged("WARN") != 1 || s.logged(`key \"a\"`) != 1 {
					s.Errorf("the key was not logged once:\n%s", &s.log)
				}
				s.pass(time.Hour)
			})
		})
	}
}

func TestAnOutageOfEveryKeyFailsReadiness(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		var up atomic.Bool
		s.handle(bus.SubscribeOptions{}, func(context.Context, handler.Message[string]) error {
			if up.Load() {
				return nil
			}
			return handler.Unavailable(errBoom)
		})
		s.send("a b c")
		s.pass(5 * time.Second)
		s.wantHealth("a dependency is unavailable: boom")
		s.wantReady(false)
		up.Store(true)
		s.pass(time.Minute)
		s.wantHealth("")
		s.wantReady(true)
	})
}

func TestDeadLettersThatCannotBeStoredFailReadinessUnlessOneKeysAlone(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.transport.refuseDeadLetters(errBoom)
		s.handle(bus.SubscribeOptions{}, failKeys("ab", handler.Permanent(errBoom)))
		s.send("a")
		s.pass(time.Minute)
		s.wantHealth("dead letters cannot be stored")
		s.wantReady(true)
		s.send("b")
		s.pass(time.Minute)
		s.wantReady(false)
	})
}

func TestHealthSaysThatEveryListenerHangs(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{ListenerCount: 2}, func(context.Context, handler.Message[string]) error {
			time.Sleep(time.Hour)
			return nil
		})
		s.send("a b c")
		s.pass(2 * time.Minute)
		s.wantHealth("no listener is free")
		s.wantReady(true)
		s.pass(2 * time.Hour)
		s.wantHealth("")
	})
}
