package admin_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/parking"
)

// inPlainStore subscribes with a store that, like a database, is only polled.
func (k *books) inPlainStore(handle func() error) (admin.Subscription, parking.Lot) {
	store := &faultyStore{parkingLot: new(parking.Memory).Lot(parking.Subscription{})}
	topic := bus.Topic[string]{Name: "plain", Key: entries.Key}
	k.ok(topic.Subscribe(k.Context(), k.b.Bus, "sub", func(context.Context, handler.Message[string]) error { return handle() },
		&bus.SubscribeOptions{Parking: store}))
	k.ok(topic.Publish(k.Context(), k.b.Bus, "a1", "a2", "b1"))
	time.Sleep(time.Hour) // until the tries are minutes apart
	return admin.Subscription{Topic: "plain", Name: "sub"}, store.parkingLot
}

func TestARetryOutlivesTheFailureOfATryThatWasRunning(t *testing.T) {
	withBooks(t, func(k *books) {
		var mended atomic.Bool
		sub, _ := k.inPlainStore(func() error {
			if mended.Load() {
				return nil
			}
			time.Sleep(3 * time.Second)
			return errDown
		})
		k.ok(admin.RetryParked(k.Context(), k.b.Bus, nil, sub, "a"))
		time.Sleep(2 * time.Second)
		key, err := admin.FindParked(k.Context(), k.b.Bus, nil, sub, "a")
		k.ok(err)
		k.is(key.Running, true)
		mended.Store(true)
		k.ok(admin.RetryParked(k.Context(), k.b.Bus, nil, sub, "a"))
		time.Sleep(10 * time.Second)
		_, err = admin.FindParked(k.Context(), k.b.Bus, nil, sub, "a")
		k.is(errors.Is(err, admin.ErrNotFound), true)
	})
}

func TestErasingAllLeavesNoKeyInTheStore(t *testing.T) {
	withBooks(t, func(k *books) {
		sub, lot := k.inPlainStore(func() error { return errDown })
		k.ok(lot.Journal(k.Context(), []parking.Suspect{{Key: "never parked"}}, nil))
		erased, err := admin.EraseAllParked(k.Context(), k.b.Bus, nil, sub)
		k.ok(err)
		keys, err := lot.Keys(k.Context())
		k.ok(err)
		suspects, err := lot.Suspects(k.Context())
		k.ok(err)
		k.is([]any{erased, len(keys), len(suspects)}, []any{3, 0, 0})
	})
}
