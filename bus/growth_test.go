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

// ledger carries texts such as "hot 17", keyed by their first word.
var ledger = bus.Topic[string]{Name: "ledger", Key: func(s string) string { key, _, _ := strings.Cut(s, " "); return key }}

// load returns n texts, each numbered within its key.
func load(n int, keyOf func(i int) string) []string {
	texts, counts := make([]string, n), map[string]int{}
	for i := range texts {
		key := keyOf(i)
		counts[key]++
		texts[i] = fmt.Sprint(key, " ", counts[key])
	}
	return texts
}

func evenKey(i int) string { return fmt.Sprint("k", i%1000) }

func tenthHot(i int) string {
	if i%10 == 0 {
		return "hot"
	}
	return evenKey(i)
}

// othersTake returns how long the keys other than "hot" take with a 5 ms handler.
func othersTake(t *testing.T, texts []string, opts bus.SubscribeOptions) (took time.Duration) {
	play(t, bus.Options{}, func(s *scene) {
		s.must(ledger.Publish(s.Context(), s.bus, texts...))
		var last atomic.Int64
		began := time.Now()
		opts.ListenerCount = 256
		s.must(ledger.Subscribe(s.Context(), s.bus, "sub", func(_ context.Context, m handler.Message[string]) error {
			time.Sleep(5 * time.Millisecond)
			if m.Key != "hot" {
				last.Store(int64(time.Since(began)))
			}
			return nil
		}, &opts))
		s.pass(time.Minute)
		if handled := s.stats().Handled; handled != int64(len(texts)) {
			s.Fatalf("%d of %d were handled", handled, len(texts))
		}
		took = time.Duration(last.Load())
	})
	return took
}

// The clock is the bubble's, so the times are exact.
func TestTheDefaultWindowGrowsPastAHotKey(t *testing.T) {
	even := othersTake(t, load(20_000, evenKey), bus.SubscribeOptions{})
	if skewed := othersTake(t, load(20_000, tenthHot), bus.SubscribeOptions{}); skewed > even*3/2 {
		t.Errorf("beside a hot key the others took %v, and %v with none", skewed, even)
	}
}

// Other partitions keep every listener busy here. A window that waited for idle
// ones would leave its other keys to the end, too few to use them all.
func TestAWindowThatOneKeyFillsGrowsBeforeListenersFallIdle(t *testing.T) {
	const messages, keys = 20_000, 1000
	var others int
	texts := load(messages, func(i int) string {
		if tenth := i * 10 / messages; tenth == 1 || tenth == 6 {
			return "hot"
		}
		others++
		return fmt.Sprint("key-", others%keys)
	})
	least := time.Duration(others) * 5 * time.Millisecond / 256
	if took := othersTake(t, texts, bus.SubscribeOptions{}); took > least*107/100 {
		t.Errorf("beside two bursts the others took %v, and need %v", took, least)
	}
}

func TestAWindowGrowsOnlyWithinItsBoundsAndIfThatCanHelp(t *testing.T) {
	for name, c := range map[string]struct {
		opts     bus.SubscribeOptions
		texts    string
		from, to int
	}{
		"the default":    {bus.SubscribeOptions{}, strings.Repeat("a ", 5000) + "b", 5001, 5001},
		"a set window":   {bus.SubscribeOptions{Window: 1024}, strings.Repeat("a ", 5000), 1024, 1024},
		"bytes":          {bus.SubscribeOptions{MaxBytes: 1 << 20}, strings.Repeat("a ", 5000), 1700, 3600},
		"busy listeners": {bus.SubscribeOptions{ListenerCount: 2}, strings.Repeat("a b ", 2500), 1024, 1024},
		"one listener":   {bus.SubscribeOptions{ListenerCount: 1}, strings.Repeat("a ", 5000), 1024, 1024},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				release := make(chan struct{})
				defer close(release)
				s.handle(c.opts, func(context.Context, handler.Message[string]) error { <-release; return nil })
				s.send(c.texts)
				s.pass(time.Second)
				if got := s.stats().InFlight; got < c.from || got > c.to {
					s.Errorf("it holds %d, want %d to %d", got, c.from, c.to)
				}
			})
		})
	}
}

func TestAWindowGrowsOnceListenersFallIdleThoughNothingFinishes(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{ListenerCount: 1}, func(_ context.Context, m handler.Message[string]) error {
			if m.Key == "a" {
				time.Sleep(time.Second)
				return handler.RetryAfter(time.Hour, errBoom)
			}
			return nil
		})
		s.send(strings.Repeat("a ", 5000) + "b")
		s.pass(time.Minute)
		s.want("a b")
	})
}
