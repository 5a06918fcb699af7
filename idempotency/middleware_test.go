package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	_ "github.com/lanebus/lanebus/transports/memory"
)

type raw = handler.Message[[]byte]

var (
	message = raw{Meta: handler.Meta{ID: "m-1"}}
	errDown = errors.New("the store is down")
)

// link is one process's way to a store, which can be cut.
type link struct {
	store *idempotency.Memory
	cut   atomic.Bool
}

func (l *link) do(ctx context.Context, c idempotency.Claim, step func(context.Context, idempotency.Claim) error) error {
	if l.cut.Load() {
		return errDown
	}
	return step(ctx, c)
}

func (l *link) Acquire(ctx context.Context, c idempotency.Claim) (bool, error) {
	if l.cut.Load() {
		return false, errDown
	}
	return l.store.Acquire(ctx, c)
}

func (l *link) Renew(ctx context.Context, c idempotency.Claim) error {
	return l.do(ctx, c, l.store.Renew)
}

func (l *link) Complete(ctx context.Context, c idempotency.Claim) error {
	return l.do(ctx, c, l.store.Complete)
}

func (l *link) Release(ctx context.Context, c idempotency.Claim) error {
	return l.do(ctx, c, l.store.Release)
}

func wantUnavailable(t *testing.T, err, cause error) {
	t.Helper()
	if outcome, _ := handler.OutcomeOf(err); outcome != handler.OutcomeUnavailable || !errors.Is(err, cause) {
		t.Errorf("got %v (%v), want unavailable: %v", outcome, err, cause)
	}
}

func TestLongHandlerKeepsItsClaimEvenPastItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int32
		h := idempotency.Middleware(&idempotency.Memory{}, nil)(func(context.Context, raw) error {
			runs.Add(1)
			time.Sleep(time.Hour)
			return nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		first := make(chan error)
		go func() { first <- h(ctx, message) }()
		for range 59 {
			time.Sleep(time.Minute)
			wantUnavailable(t, h(t.Context(), message), idempotency.ErrBusy)
		}
		if err := errors.Join(<-first, h(t.Context(), message)); err != nil || runs.Load() != 1 {
			t.Errorf("%d runs, %v", runs.Load(), err)
		}
	})
}

func TestHandlerIsCancelledWhenItsLeaseCouldBeAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := &link{store: &idempotency.Memory{}}, time.Now()
		err := idempotency.Middleware(l, nil)(func(ctx context.Context, _ raw) error {
			l.cut.Store(true)
			<-ctx.Done()
			return handler.Permanent(ctx.Err())
		})(t.Context(), message)
		wantUnavailable(t, err, idempotency.ErrClaimLost)
		if took := time.Since(start); took != 30*time.Second {
			t.Errorf("cancelled after %v, want the lease", took)
		}
	})
}

func TestShortOutageCostsNoClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &link{store: &idempotency.Memory{}}
		err := idempotency.Middleware(l, nil)(func(ctx context.Context, _ raw) error {
			l.cut.Store(true)
			time.Sleep(20 * time.Second)
			l.cut.Store(false)
			time.Sleep(time.Minute)
			return ctx.Err()
		})(t.Context(), message)
		if err != nil {
			t.Error(err)
		}
	})
}

func TestSuccessThatCouldNotBeRecordedIsNotRepeated(t *testing.T) {
	for _, outage := range []time.Duration{time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			l, runs := &link{store: &idempotency.Memory{}}, 0
			effect := func(context.Context, raw) error {
				runs++
				l.cut.Store(true)
				return nil
			}
			h := idempotency.Middleware(l, nil)(effect)
			wantUnavailable(t, h(t.Context(), message), errDown)
			wantUnavailable(t, h(t.Context(), message), errDown)
			time.Sleep(outage)
			l.cut.Store(false)
			elsewhere := idempotency.Middleware(l.store, nil)(effect)
			if err := errors.Join(h(t.Context(), message), elsewhere(t.Context(), message)); err != nil || runs != 1 {
				t.Errorf("after %v: %d runs, %v", outage, runs, err)
			}
		})
	}
}

func TestMiddlewareAppliedTwiceSaysSo(t *testing.T) {
	mw := idempotency.Middleware(&idempotency.Memory{}, nil)
	err := mw(mw(func(context.Context, raw) error { return nil }))(t.Context(), message)
	wantUnavailable(t, err, idempotency.ErrBusy)
	if !strings.Contains(fmt.Sprint(err), "applied twice") {
		t.Errorf("the error is %v", err)
	}
}

func TestTwinsInOneBatchAreHandledOnceAndUseNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, err := bus.Open(t.Context(), "memory://", nil)
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		var handled, duplicates atomic.Int32
		topic := bus.Topic[int]{Name: "numbers", Partitions: 1}
		mw := idempotency.Middleware(&idempotency.Memory{}, &idempotency.Options{
			OnDuplicate: func(context.Context, handler.Meta) { duplicates.Add(1) },
		})
		err = topic.SubscribeBatch(t.Context(), b, "sum", func(_ context.Context, batch []handler.Message[int]) error {
			handled.Add(int32(len(batch)))
			return nil
		}, bus.Batch{}, &bus.SubscribeOptions{Middleware: []handler.Middleware{mw}, Retry: bus.Retry{MaxAttempts: 1}})
		for i := range 30 {
			meta := handler.Meta{ID: fmt.Sprint(i % 10), Key: []string{"", "k"}[i%2]}
			err = errors.Join(err, topic.PublishMessages(t.Context(), b, handler.Message[int]{Meta: meta, Data: i}))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := errors.Join(err, b.Run(ctx)); err != nil || handled.Load() != 10 || duplicates.Load() != 20 {
			t.Errorf("%d handled, %d duplicates, %v", handled.Load(), duplicates.Load(), err)
		}
	})
}

func TestBadWiringPanicsWithItsCause(t *testing.T) {
	for want, wire := range map[string]func(){
		"needs a store": func() { idempotency.Middleware(nil, nil) },
		"and a handler": func() { idempotency.Transactional[struct{}, int](&idempotency.Memory{}, nil, nil) },
		"Lease is 30ns": func() { idempotency.Middleware(&idempotency.Memory{}, &idempotency.Options{Lease: 30}) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got %q, want %q", got, want)
				}
			}()
			wire()
		}()
	}
}
