package telemetry_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/telemetry"
)

func TestStuckKeyIsScrapedUntilItRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		b := r.bus(bustest.Options{RealDelays: true})
		_, err := r.ObserveBus(b.Bus)
		must(t, err)
		var mended atomic.Bool
		must(t, words.Subscribe(t.Context(), b.Bus, "reader", func(context.Context, handler.Message[string]) error {
			if mended.Load() {
				return nil
			}
			return errBoom
		}, &bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: bus.Forever}}))
		must(t, words.Publish(t.Context(), b, "a"))
		time.Sleep(time.Minute)

		p := r.scrape()
		p.want(1, "lanebus_subscription_stuck_keys", `lanebus_reason="failing"`)
		p.want(0, "lanebus_subscription_stuck_keys", `lanebus_reason="hung"`)
		p.want(60, "lanebus_subscription_stuck_age_seconds")
		p.want(1, "messaging_client_consumed_messages_total")
		if strings.Contains(p.text, "private-key") {
			t.Errorf("the key is a label:\n%s", p.text)
		}

		mended.Store(true)
		b.Wait()
		p = r.scrape()
		p.want(0, "lanebus_subscription_stuck_keys", `lanebus_reason="failing"`)
		p.want(0, "lanebus_subscription_stuck_age_seconds")
	})
}

func TestRepeatsAreScrapedApartFromHandledMessages(t *testing.T) {
	r := newRig(t)
	b := r.bus(bustest.Options{})
	_, err := r.ObserveBus(b.Bus)
	must(t, err)
	once := idempotency.Middleware(&idempotency.Memory{}, nil)
	must(t, words.Subscribe(t.Context(), b.Bus, "reader", accept, &bus.SubscribeOptions{Middleware: []handler.Middleware{once}}))
	m := handler.Message[string]{Meta: handler.Meta{ID: "same"}}
	must(t, words.PublishMessages(t.Context(), b, m, m, m, m))
	b.Wait()
	p := r.scrape()
	p.want(1, "lanebus_subscription_finished_total", `"handled"`)
	p.want(3, "lanebus_subscription_finished_total", `"repeat"`)
	p.want(4, "messaging_client_consumed_messages_total")
}

func TestConsumedIsCountedOnceWhereverTheMiddlewareStands(t *testing.T) {
	first, second := newRig(t), newRig(t)
	var calls atomic.Int32
	shedOnceThenCallTwice := func(next handler.Raw) handler.Raw {
		return func(ctx context.Context, m handler.Message[[]byte]) error {
			if calls.Add(1) == 1 {
				return errBoom
			}
			_ = next(ctx, m)
			return next(ctx, m)
		}
	}
	b := first.bus(bustest.Options{})
	must(t, words.Subscribe(t.Context(), b.Bus, "reader", accept, &bus.SubscribeOptions{Middleware: []handler.Middleware{shedOnceThenCallTwice, second.Middleware}}))
	must(t, words.Publish(t.Context(), b, "a"))
	b.Wait()
	first.scrape().want(1, "messaging_client_consumed_messages_total")
	second.scrape().want(1, "messaging_client_consumed_messages_total")
}

func TestSystemOptionNamesAnUndescribedTransport(t *testing.T) {
	r := newRigWith(t, telemetry.Options{System: "pulsar"})
	b := r.bus(bustest.Options{})
	must(t, words.Subscribe(t.Context(), b.Bus, "reader", accept, nil))
	must(t, words.Publish(t.Context(), r.Publisher(b), "a"))
	b.Wait()
	for _, name := range []string{"send words", "process words"} {
		wantAttributes(t, r.ended(name)[0], map[string]string{"messaging.system.name": "pulsar", "server.address": "", "messaging.destination.partition.id": ""})
	}
}
