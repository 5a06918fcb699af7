package health_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/telemetry/health"
)

func TestAParkedKeyIsListedAndLeavesTheProcessHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bustest.New(t, &bustest.Options{RealDelays: true})
		topic := bus.Topic[string]{Name: "orders", Key: func(text string) string { return text }}
		err := topic.Subscribe(t.Context(), b.Bus, "billing", func(context.Context, handler.Message[string]) error {
			return handler.RetryAfter(time.Hour, errors.New("declined"))
		}, &bus.SubscribeOptions{Parking: b})
		if err := errors.Join(err, topic.Publish(t.Context(), b, "c-1", "c-1")); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		if err := b.Health(t.Context()); err != nil {
			t.Error(err)
		}
		expect(t, health.New(b.Bus, nil), "/stuckz", fmt.Sprintf(`200 [{"topic":"orders","subscription":"billing","in_flight":0,"oldest":null,"stuck":[],`+
			`"parked":{"keys":1,"failing_keys":1,"fatal_keys":0,"messages":2,"bytes":%d,"oldest_age_seconds":60,`+
			`"first_keys":[{"key":"c-1","reason":"failing","age_seconds":60,"messages":2,"attempts":1,"error":"declined"}]}}]`, b.Stats()[0].Parking.Bytes))
	})
}
