package telemetry_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/memory"
)

func TestRatesDurationsAndOutcomesAreScraped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		b := r.bus(bustest.Options{Queue: true})
		_, err := r.ObserveBus(b.Bus)
		must(t, err)
		if err := words.Publish(t.Context(), r.Publisher(b), "too", "early"); !errors.Is(err, bus.ErrNoSubscribers) {
			t.Fatalf("got %v, want ErrNoSubscribers", err)
		}
		if err := r.Publisher(b).Publish(t.Context(), transports.Message{Topic: "\xff"}); !errors.Is(err, bus.ErrInvalid) {
			t.Fatalf("got %v, want ErrInvalid", err)
		}
		must(t, words.Subscribe(t.Context(), b.Bus, "reader", func(_ context.Context, m handler.Message[string]) error {
			time.Sleep(time.Second)
			return map[string]error{"bad": errBoom, "other": handler.Ignore("not ours")}[m.Data]
		}, nil))
		must(t, words.Publish(t.Context(), r.Publisher(b), "good", "bad", "other", "good"))
		id := bustest.Published(b, words)[0].ID

		p := r.scrape()
		p.want(4, "messaging_client_sent_messages_total", `{messaging_destination_name="words"`)
		p.want(2, "messaging_client_sent_messages_total", `error_type="refused"`, `"words"`)
		p.want(1, "messaging_client_operation_duration_seconds_count", `error_type="refused"`, `"words"`)
		p.want(4, "messaging_client_consumed_messages_total", `messaging_destination_subscription_name="reader"`)
		p.want(2, "messaging_process_duration_seconds_sum", `lanebus_outcome="done"`)
		p.want(5, "messaging_process_duration_seconds_count", `lanebus_outcome="retry"`, `error_type="retry"`)
		p.want(2, "lanebus_subscription_finished_total", `"handled"`)
		p.want(1, "lanebus_subscription_finished_total", `"dead_lettered"`)
		p.want(1, "lanebus_subscription_finished_total", `"ignored"`)
		p.want(0, "lanebus_subscription_gaps_total")
		p.want(0, "lanebus_subscription_lag")
		p.want(0, "lanebus_subscription_lag_age_seconds")
		if strings.Contains(p.text, "private-key") || strings.Contains(p.text, id) || strings.Contains(p.text, "boom") {
			t.Errorf("a key, an ID or an error is a label:\n%s", p.text)
		}
	})
}

// silent is a broker that can stop answering about lag.
type silent struct {
	*memory.Transport
	on bool
}

func (s *silent) Lag(ctx context.Context, sub transports.Subscription) (transports.Lag, error) {
	if s.on {
		<-ctx.Done()
	}
	return s.Transport.Lag(ctx, sub)
}

func TestLagIsScrapedAndAnOutageTakesOnlyItsCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, broker := newRig(t), &silent{Transport: memory.New(nil)}
		b, err := bus.New(broker, nil)
		must(t, err)
		defer b.Close()
		registration, err := r.ObserveBus(b)
		must(t, err)
		release := make(chan struct{})
		defer close(release)
		must(t, words.Subscribe(t.Context(), b, "reader", func(context.Context, handler.Message[string]) error {
			<-release
			return nil
		}, &bus.SubscribeOptions{Window: 2}))
		go b.Run(t.Context()) //nolint:errcheck // Close waits for it
		must(t, words.Publish(t.Context(), b, "a", "b", "c"))
		time.Sleep(time.Minute)

		p := r.scrape()
		p.want(3, "lanebus_subscription_lag", `"reader"`)
		p.want(60, "lanebus_subscription_lag_age_seconds")
		p.want(2, "lanebus_subscription_in_flight")
		p.want(1, "lanebus_subscription_running")
		p.want(0, "lanebus_subscription_paused")
		must(t, broker.SetPaused(t.Context(), transports.Subscription{Topic: words.Name, Name: "reader"}, true))
		r.scrape().want(1, "lanebus_subscription_paused")

		broker.on = true
		p = r.scrape()
		p.want(62, "lanebus_subscription_lag_age_seconds")
		if strings.Contains(p.text, "lanebus_subscription_lag{") {
			t.Error("the lag is reported although the broker did not answer")
		}

		must(t, registration.Unregister())
		if strings.Contains(r.scrape().text, "lanebus_subscription") {
			t.Error("the bus is still observed")
		}
	})
}

func TestOutboxDepthIsScraped(t *testing.T) {
	r := newRig(t)
	box, db := newOutbox(t)
	_, err := r.ObserveOutbox("main", box.Outbox)
	must(t, err)
	r.commit(t.Context(), box, db, "a", "b", "c")
	p := r.scrape()
	p.want(3, "lanebus_outbox_depth", `lanebus_outbox="main"`)
	p.want(0, "lanebus_outbox_relays")

	b := r.bus(bustest.Options{})
	must(t, words.Subscribe(t.Context(), b.Bus, "reader", accept, nil))
	b.Relay(box.Outbox)
	b.Wait()
	p = r.scrape()
	p.want(0, "lanebus_outbox_depth")
	p.want(0, "lanebus_outbox_age_seconds")
	p.want(0, "lanebus_outbox_scheduled")
	p.want(0, "lanebus_outbox_parked_keys")
	p.want(1, "lanebus_outbox_relays")
}
