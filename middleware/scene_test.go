package middleware_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
)

// numbers has the hundreds as its key.
var numbers = bus.Topic[int]{Name: "numbers", Key: func(n int) string { return strconv.Itoa(n / 100) }}

var errDown = errors.New("connection refused")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scene is one subscription on a bubble's clock, with a plain or a batch handler.
type scene struct {
	*bustest.Bus
	t     *testing.T
	batch bool

	mu      sync.Mutex
	calls   int
	handled []int
}

func eachHandlerKind(t *testing.T, test func(*testing.T, *scene)) {
	for name, batch := range map[string]bool{"single": false, "batch": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, &scene{Bus: bustest.New(t, &bustest.Options{RealDelays: true, Timeout: time.Hour}), t: t, batch: batch})
			})
		})
	}
}

// subscribe handles each number with h, which may be nil.
func (s *scene) subscribe(opts bus.SubscribeOptions, h func(int) error) {
	one := func(_ context.Context, m handler.Message[int]) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.calls++
		if h != nil {
			if err := h(m.Data); err != nil {
				return err
			}
		}
		s.handled = append(s.handled, m.Data)
		return nil
	}
	if !s.batch {
		must(s.t, numbers.Subscribe(s.t.Context(), s.Bus.Bus, "sub", one, &opts))
		return
	}
	must(s.t, numbers.SubscribeBatch(s.t.Context(), s.Bus.Bus, "sub", func(ctx context.Context, msgs []handler.Message[int]) error {
		failed, stuck := handler.BatchError{}, map[string]bool{}
		for i, m := range msgs {
			if stuck[m.Key] {
				continue
			}
			if err := one(ctx, m); err != nil {
				failed[i], stuck[m.Key] = err, true
			}
		}
		return failed
	}, bus.Batch{}, &opts))
}

func (s *scene) publish(values ...int) { must(s.t, numbers.Publish(s.t.Context(), s, values...)) }

func (s *scene) progress() (calls int, handled []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls, s.handled
}

func use(middleware ...handler.Middleware) bus.SubscribeOptions {
	return bus.SubscribeOptions{Middleware: middleware}
}

// series returns n numbers from 0, step apart.
func series(n, step int) (values []int) {
	for i := range n {
		values = append(values, i*step)
	}
	return values
}
