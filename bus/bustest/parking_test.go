package bustest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
)

var accounts = bus.Topic[Order]{Name: "accounts", Key: func(Order) string { return "ann" }}

func TestACustomerRunsAgainAfterASkip(t *testing.T) {
	ctx, b := t.Context(), bustest.New(t, nil)
	err := accounts.Subscribe(ctx, b.Bus, "billing", func(ctx context.Context, m handler.Message[Order]) error {
		if m.Data.Cents < 0 {
			return errors.New("the amount is negative")
		}
		return invoices.Publish(ctx, b, Invoice(m.Data))
	}, &bus.SubscribeOptions{Parking: b})
	if err := errors.Join(err, accounts.Publish(ctx, b, Order{Cents: -1}, Order{Cents: 1999})); err != nil {
		t.Fatal(err)
	}
	b.Wait()
	billing := admin.Subscription{Topic: "accounts", Name: "billing"}
	if key, err := admin.FindParked(ctx, b.Bus, nil, billing, "ann"); err != nil || key.Messages != 2 {
		t.Fatalf("parked: %+v, %v", key, err)
	}
	if err := admin.SkipParked(ctx, b.Bus, nil, billing, "ann", nil); err != nil {
		t.Fatal(err)
	}
	if got := bustest.Published(b, invoices); len(got) != 1 || got[0].Data.Cents != 1999 {
		t.Errorf("invoices: %+v", got)
	}
}

func TestWaitWaitsForABusyKeyToDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bustest.New(t, nil)
		var handled atomic.Int64
		err := accounts.Subscribe(t.Context(), b.Bus, "billing", func(context.Context, handler.Message[Order]) error {
			time.Sleep(10 * time.Millisecond)
			handled.Add(1)
			return nil
		}, &bus.SubscribeOptions{Parking: b, Window: 16})
		if err := errors.Join(err, accounts.Publish(t.Context(), b, make([]Order, 200)...)); err != nil {
			t.Fatal(err)
		}
		b.Wait()
		if moved := b.Stats()[0].Parking.Moved; handled.Load() != 200 || moved == 0 {
			t.Errorf("%d were handled and %d parked", handled.Load(), moved)
		}
	})
}

func TestWaitEndsWhileSomeFailingKeyIsAlwaysDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bustest.New(t, nil)
		topic := bus.Topic[int]{Name: "numbers", Key: func(n int) string { return fmt.Sprint(n) }}
		err := topic.Subscribe(t.Context(), b.Bus, "billing", func(context.Context, handler.Message[int]) error {
			time.Sleep(time.Second)
			return errors.New("declined")
		}, &bus.SubscribeOptions{Parking: b, Retry: bus.Retry{MaxAttempts: 1}})
		for n := range 100 {
			err = errors.Join(err, topic.Publish(t.Context(), b, n))
		}
		if err != nil {
			t.Fatal(err)
		}
		b.Wait()
		if parked := admin.ParkedOf(t.Context(), b.Bus, nil, admin.Subscription{Topic: "numbers", Name: "billing"}); parked.FailingKeys != 100 {
			t.Errorf("parked: %+v", parked)
		}
	})
}

func TestARetryDuringAFailingTryIsNotLostAndCostsNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bustest.New(t, nil)
		results := make(chan error)
		var handled []int
		err := accounts.Subscribe(t.Context(), b.Bus, "billing", func(_ context.Context, m handler.Message[Order]) error {
			if m.Data.Cents == 1 {
				if err := <-results; err != nil {
					return err
				}
			}
			handled = append(handled, m.Data.Cents)
			return nil
		}, &bus.SubscribeOptions{Parking: b, Retry: bus.Retry{MaxAttempts: 1}})
		if err := errors.Join(err, accounts.Publish(t.Context(), b, Order{Cents: 1}, Order{Cents: 2})); err != nil {
			t.Fatal(err)
		}
		results <- errors.New("declined")
		time.Sleep(10*time.Second + time.Millisecond) // a try has begun
		if err := admin.RetryParked(t.Context(), b.Bus, nil, admin.Subscription{Topic: "accounts", Name: "billing"}, "ann"); err != nil {
			t.Fatal(err)
		}
		began := time.Now()
		results <- errors.New("declined")
		close(results)
		b.Wait()
		if took := time.Since(began); !slices.Equal(handled, []int{1, 2}) || took > 500*time.Millisecond {
			t.Errorf("handled %v after %v on the bubble's clock", handled, took)
		}
	})
}
