package bustest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	numbers = bus.Topic[int]{Name: "numbers", Key: func(int) string { return "k" }}
	errBoom = errors.New("boom")
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func data[T any](msgs []handler.Message[T]) (values []T) {
	for _, m := range msgs {
		values = append(values, m.Data)
	}
	return values
}

// inAndOutOfBubble runs test on the real clock and on a bubble's.
func inAndOutOfBubble(t *testing.T, test func(*testing.T)) {
	t.Run("real clock", test)
	t.Run("bubble", func(t *testing.T) { synctest.Test(t, test) })
}

// failureOf returns the text with which test fails, or "".
func failureOf(t *testing.T, test func(testing.TB)) string {
	spy := &failureSpy{TB: t}
	var done sync.WaitGroup
	done.Go(func() { test(spy) })
	done.Wait()
	return spy.text
}

type failureSpy struct {
	testing.TB
	text string
}

func (s *failureSpy) Fatalf(format string, args ...any) {
	s.text = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestWaitFollowsWhatHandlersPublish(t *testing.T) {
	inAndOutOfBubble(t, func(t *testing.T) {
		b := bustest.New(t, nil)
		must(t, numbers.Subscribe(t.Context(), b.Bus, "countdown", func(ctx context.Context, m handler.Message[int]) error {
			if m.Data == 0 {
				return nil
			}
			return numbers.Publish(ctx, b, m.Data-1)
		}, nil))
		must(t, numbers.Publish(t.Context(), b, 200))
		if got := data(bustest.Published(b, numbers)); len(got) != 201 || got[0] != 200 || got[200] != 0 {
			t.Errorf("published %v, want 200 down to 0", got)
		}
	})
}

func TestLongBackOffsAreCutShort(t *testing.T) {
	inAndOutOfBubble(t, func(t *testing.T) {
		b := bustest.New(t, nil)
		script := []error{
			errBoom, handler.RetryAfter(time.Hour, errBoom), handler.Unavailable(handler.RetryAfter(time.Hour, errBoom)), errBoom,
		}
		must(t, numbers.Subscribe(t.Context(), b.Bus, "slow", func(context.Context, handler.Message[int]) (err error) {
			err, script = script[0], script[1:]
			return err
		}, &bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 3, Delay: time.Hour}}))
		must(t, numbers.Publish(t.Context(), b, 7))
		dead := bustest.DeadLettered(b, numbers)
		if len(dead) != 1 || len(script) != 0 {
			t.Fatalf("dead letters %+v with %d results unused", dead, len(script))
		}
		if d := dead[0]; d.Data != 7 || d.Attempt != 3 || d.Subscription != "slow" || d.Topic != "numbers" || d.Error != "boom" {
			t.Errorf("the dead letter is %+v", d)
		}
	})
}

func TestRealDelaysPassOnTheBubblesClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bustest.New(t, &bustest.Options{RealDelays: true, Timeout: time.Hour})
		must(t, numbers.Subscribe(t.Context(), b.Bus, "later", func(_ context.Context, m handler.Message[int]) error {
			if m.Attempt == 1 {
				return handler.RetryAfter(10*time.Minute, errBoom)
			}
			return nil
		}, nil))
		began := time.Now()
		must(t, numbers.Publish(t.Context(), b, 1))
		b.Wait()
		if took := time.Since(began); took != 10*time.Minute {
			t.Errorf("idle after %v, want 10m", took)
		}
	})
}

func TestInvalidDelaysAreStillRefused(t *testing.T) {
	b := bustest.New(t, nil)
	err := numbers.Subscribe(t.Context(), b.Bus, "bad", func(context.Context, handler.Message[int]) error { return nil },
		&bus.SubscribeOptions{Retry: bus.Retry{Delay: time.Minute, MaxDelay: time.Second}})
	if err == nil || !strings.Contains(err.Error(), "MaxDelay") {
		t.Errorf("got %v, want a refusal of MaxDelay", err)
	}
}

func TestWaitNamesWhatIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := failureOf(t, func(t testing.TB) {
			b := bustest.New(t, &bustest.Options{Timeout: time.Second})
			must(t, numbers.Subscribe(t.Context(), b.Bus, "stuck", func(context.Context, handler.Message[int]) error {
				return handler.Unavailable(errBoom)
			}, nil))
			must(t, numbers.Publish(t.Context(), b, 1))
			b.Wait()
		})
		for _, want := range []string{`subscription "stuck"`, `key "k"`, "boom"} {
			if !strings.Contains(text, want) {
				t.Errorf("the failure %q lacks %q", text, want)
			}
		}
	})
}

func TestTwiceRepeatsDeliveriesButNotTheLists(t *testing.T) {
	b := bustest.New(t, &bustest.Options{Twice: true})
	var seen []handler.Message[int]
	must(t, numbers.Subscribe(t.Context(), b.Bus, "sum", func(_ context.Context, m handler.Message[int]) error {
		if seen = append(seen, m); m.Data == 2 {
			return handler.Permanent(errBoom)
		}
		return nil
	}, nil))
	must(t, numbers.Publish(t.Context(), b, 1, 2))
	if got := data(bustest.Published(b, numbers)); !slices.Equal(got, []int{1, 2}) {
		t.Errorf("published %v", got)
	}
	if got := data(seen); !slices.Equal(got, []int{1, 2, 1, 2}) || seen[0].ID != seen[2].ID {
		t.Errorf("delivered %+v", seen)
	}
	if dead := bustest.DeadLettered(b, numbers); len(dead) != 1 {
		t.Errorf("dead letters %+v, want one", dead)
	}
}

func TestListsPickByEventType(t *testing.T) {
	events := bus.Topic[string]{Name: "events", Type: func(s string) string { return "shop." + s }}
	b := bustest.New(t, nil)
	must(t, events.Subscribe(t.Context(), b.Bus, "refuser", func(context.Context, handler.Message[string]) error {
		return handler.Permanent(errBoom)
	}, nil))
	must(t, events.Publish(t.Context(), b, "Placed", "Paid", "Placed"))
	must(t, numbers.Publish(t.Context(), b, 1))
	if got := data(bustest.Published(b, events, "shop.Placed")); !slices.Equal(got, []string{"Placed", "Placed"}) {
		t.Errorf("published %v", got)
	}
	if dead := bustest.DeadLettered(b, events, "shop.Paid"); len(dead) != 1 || dead[0].Data != "Paid" {
		t.Errorf("dead letters %+v", dead)
	}
}

func TestGarbageIsListedAsADeadLetterAndFailsPublished(t *testing.T) {
	text := failureOf(t, func(t testing.TB) {
		b := bustest.New(t, nil)
		must(t, numbers.Subscribe(t.Context(), b.Bus, "strict", func(context.Context, handler.Message[int]) error { return nil }, nil))
		must(t, bus.Topic[[]byte]{Name: numbers.Name}.Publish(t.Context(), b, []byte("{")))
		if dead := bustest.DeadLettered(b, numbers); len(dead) != 1 || string(dead[0].Body) != "{" {
			t.Errorf("dead letters %+v", dead)
		}
		bustest.Published(b, numbers)
	})
	if !strings.Contains(text, "decode") {
		t.Errorf("the failure is %q, want one of decoding", text)
	}
}

func TestARefusedMessageIsNotListed(t *testing.T) {
	b := bustest.New(t, &bustest.Options{Queue: true})
	if err := numbers.Publish(t.Context(), b, 1); !errors.Is(err, bus.ErrNoSubscribers) {
		t.Errorf("got %v, want ErrNoSubscribers", err)
	}
	if got := bustest.Published(b, numbers); len(got) != 0 {
		t.Errorf("published %v", got)
	}
}
