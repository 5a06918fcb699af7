package memory_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/memory"
)

func Example() {
	ctx := context.Background()
	b, err := bus.Open(ctx, "memory://?mode=queue", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	err = bus.Topic[string]{Name: "greetings"}.Publish(ctx, b, "hello")
	fmt.Println(errors.Is(err, bus.ErrNoSubscribers))
	// Output: true
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// history returns what a new subscription reads. It needs a synctest bubble.
func history(t *testing.T, b *bus.Bus, topic bus.Topic[string]) string {
	var got []string
	must(t, topic.Subscribe(t.Context(), b, rand.Text(), func(_ context.Context, m handler.Message[string]) error {
		got = append(got, m.Key+"="+m.Data)
		return nil
	}, &bus.SubscribeOptions{ListenerCount: 1, Tombstones: true}))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	must(t, b.Run(ctx))
	slices.Sort(got)
	return strings.Join(got, " ")
}

func TestLogAppliesRetentionAndCompaction(t *testing.T) {
	for want, topic := range map[string]bus.Topic[string]{
		"a=a1 a=a2 b= b=b1": {Retention: bus.KeepForever},
		"a=a2 b=":           {Compact: true},
		"a=a2 b= b=b1":      {Retention: bus.KeepForever, RetentionBytes: 8},
		"b=":                {},
	} {
		synctest.Test(t, func(t *testing.T) {
			topic.Name, topic.Partitions, topic.Key = "t", 1, func(s string) string { return s[:1] }
			b, err := bus.New(memory.New(nil), nil)
			must(t, err)
			must(t, topic.Publish(t.Context(), b, "a1", "a2", "b1"))
			time.Sleep(8 * 24 * time.Hour)
			must(t, topic.Delete(t.Context(), b, "b"))
			if got := history(t, b, topic); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			topic.Retention = time.Hour
			if err := topic.Publish(t.Context(), b, "a3"); !errors.Is(err, bus.ErrMismatch) {
				t.Errorf("another retention gave %v, want ErrMismatch", err)
			}
		})
	}
}

func TestOnlyANamedBrokerIsSharedAndOutlivesItsBuses(t *testing.T) {
	name := "memory://" + rand.Text()
	for url, want := range map[string]string{"memory://": "", name: "=hello"} {
		topic := bus.Topic[string]{Name: "t"}
		first, err := bus.Open(t.Context(), url, nil)
		must(t, err)
		must(t, topic.Publish(t.Context(), first, "hello"))
		must(t, first.Close())
		synctest.Test(t, func(t *testing.T) {
			second, err := bus.Open(t.Context(), url, nil)
			must(t, err)
			if got := history(t, second, topic); got != want {
				t.Errorf("%s: got %q, want %q", url, got, want)
			}
		})
	}
	if _, err := transports.Open(t.Context(), name+"?mode=queue", nil); !errors.Is(err, bus.ErrMismatch) {
		t.Errorf("another mode gave %v, want ErrMismatch", err)
	}
}

func TestGroupsThatShareANameKeepTheirLettersApart(t *testing.T) {
	b, err := bus.Open(t.Context(), "memory://", nil)
	must(t, err)
	defer b.Close()
	broker := b.Transport().(*memory.Transport)
	subs := []transports.Subscription{{Topic: "t", Name: "sub"}, {Topic: "t", Name: "sub", GroupID: "west"}}
	for _, sub := range subs {
		must(t, broker.Declare(t.Context(), sub))
		must(t, broker.DeadLetter(t.Context(), sub, transports.Message{ID: sub.Group()}))
	}
	for _, sub := range subs {
		var purged []string
		must(t, broker.WalkDeadLetters(t.Context(), sub, func(m transports.Message) (transports.DeadLetterAction, error) {
			purged = append(purged, m.ID)
			return transports.Purge, nil
		}))
		if !slices.Equal(purged, []string{sub.Group()}) {
			t.Errorf("group %s purged %q", sub.Group(), purged)
		}
	}
}
