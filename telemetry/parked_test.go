package telemetry_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
)

func TestAParkedBacklogIsScrapedAsLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		b := r.bus(bustest.Options{})
		_, err := r.ObserveBus(b.Bus)
		must(t, err)
		must(t, words.Subscribe(t.Context(), b.Bus, "reader", func(context.Context, handler.Message[string]) error {
			return errBoom
		}, &bus.SubscribeOptions{Parking: b}))
		must(t, words.Publish(t.Context(), b, "a", "a", "a"))
		time.Sleep(time.Minute)

		p := r.scrape()
		p.want(1, "lanebus_subscription_parked_keys", `lanebus_reason="failing"`)
		p.want(0, "lanebus_subscription_parked_keys", `lanebus_reason="busy"`)
		p.want(3, "lanebus_subscription_parked_messages")
		p.want(3, "lanebus_subscription_parked_moved_total")
		p.want(60, "lanebus_subscription_parked_age_seconds")
		p.want(3, "lanebus_subscription_lag")
		p.want(60, "lanebus_subscription_lag_age_seconds")
		p.want(float64(b.Stats()[0].Parking.Bytes), "lanebus_subscription_parked_size_bytes")
		if strings.Contains(p.text, "private-key") {
			t.Errorf("the key is a label:\n%s", p.text)
		}

		_, err = admin.EraseParked(t.Context(), b.Bus, nil, admin.Subscription{Topic: words.Name, Name: "reader"}, words.Key("a"))
		must(t, err)
		p = r.scrape()
		for _, name := range []string{"parked_messages", "parked_age_seconds", "lag", "lag_age_seconds"} {
			p.want(0, "lanebus_subscription_"+name)
		}
	})
}
