package config_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/bus/config"
	"github.com/lanebus/lanebus/handler"
)

func TestParkingLimitsAreReadInEverySpelling(t *testing.T) {
	want := bus.ParkingLimits{Keys: 50_000, Messages: 2_000_000, Bytes: 4 << 30}
	for _, c := range []*config.Config{
		parse(t, sample(t, "parking.yaml")),
		parse(t, billing("parking.max_keys: 50000", "parking.max_messages: 2000000", "parking_max_bytes: 4GiB")),
		parse(t, billing("ParkingLimits: {Keys: 50000, Messages: 2000000, Bytes: 4GiB}")),
		parse(t, "", "BUS_ORDERS__BILLING__PARKING_MAX_KEYS=50000", "BUS_ORDERS__BILLING__PARKING_MAX_MESSAGES=2000000", "BUS_ORDERS__BILLING__PARKING_MAX_BYTES=4GiB"),
	} {
		equal(t, optionsOf(c, "orders", "billing").ParkingLimits, want)
	}
	for _, none := range []string{"none", "0", "NoKeys"} {
		equal(t, optionsOf(parse(t, billing("parking: {max_keys: "+none+"}")), "orders", "billing").ParkingLimits.Keys, bus.NoKeys)
	}
	for bad, mention := range map[string]string{
		"parking: {max_keys: -1}":    "or none",
		"parking: {max_messages: 0}": "from 1",
		"parking: {max_key: 5}":      "did you mean parking.max_keys",
		"parking: postgres":          "true or false",
	} {
		if _, err := config.Parse("bus.yaml", []byte(billing(bad)), nil); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("%s: got %v, want %q", bad, err, mention)
		}
	}
}

var keyed = bus.Topic[string]{Name: "orders", Key: func(text string) string { return text[:1] }}

func TestParkingOnNeedsTheProgramsStore(t *testing.T) {
	accept := func(context.Context, handler.Message[string]) error { return nil }
	b := bustest.New(t, &bustest.Options{Bus: bus.Options{Configure: parse(t, billing("parking: on")).Configure}})
	if err := keyed.Subscribe(t.Context(), b.Bus, "billing", accept, nil); err == nil || !strings.Contains(err.Error(), "turns parking on, but the program gives no store") {
		t.Errorf("got %v", err)
	}
	equal(t, keyed.Subscribe(t.Context(), b.Bus, "billing", accept, &bus.SubscribeOptions{Parking: b}), nil)

	for file, variable := range map[string]string{"on": "off", "off": "on"} {
		c := parse(t, billing("parking: "+file), "BUS_ORDERS__BILLING__PARKING="+variable)
		var opts bus.SubscribeOptions
		if variable == "on" {
			opts.Parking = b
		}
		program := opts.Parking
		if c.Configure("orders", "billing", &opts); opts.Parking != program {
			t.Errorf("%s in the environment did not undo %s in the file", variable, file)
		}
	}
}

func TestParkingOffParksNoNewKeyAndKeepsTheParkedOnesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			mended  atomic.Bool
			handled []string
		)
		store := bustest.New(t, nil)
		start := func(c *config.Config) *bustest.Bus {
			b := bustest.New(t, &bustest.Options{Bus: bus.Options{Configure: c.Configure}})
			equal(t, keyed.Subscribe(t.Context(), b.Bus, "billing", func(_ context.Context, m handler.Message[string]) error {
				if m.Data[1] == '1' && !mended.Load() {
					return errors.New("declined")
				}
				handled = append(handled, m.Data)
				return nil
			}, &bus.SubscribeOptions{Parking: store, ListenerCount: 1}), nil)
			return b
		}
		b := start(parse(t, ""))
		equal(t, keyed.Publish(t.Context(), b, "a1", "a2"), nil)
		b.Wait()
		equal(t, b.Close(), nil)

		b = start(parse(t, billing("parking: off")))
		equal(t, keyed.Publish(t.Context(), b, "a3", "b1", "b2"), nil)
		if dead := bustest.DeadLettered(b, keyed); len(dead) != 1 || dead[0].Data != "b1" {
			t.Errorf("the dead letters are %+v, want b1", dead)
		}
		equal(t, handled, []string{"b2"})
		mended.Store(true)
		equal(t, admin.RetryParked(t.Context(), b.Bus, nil, admin.Subscription{Topic: "orders", Name: "billing"}, "a"), nil)
		b.Wait()
		equal(t, handled, []string{"b2", "a1", "a2", "a3"})
		equal(t, b.Health(t.Context()), nil)
	})
}
