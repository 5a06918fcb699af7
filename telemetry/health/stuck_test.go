package health_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/telemetry/health"
)

func TestAStuckKeyIsListedAndLeavesTheProcessReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := open(t)
		h := health.New(b, nil)
		expect(t, h, "/stuckz", "200 []")
		topic := bus.Topic[string]{Name: "orders", Partitions: 1}
		err := topic.Subscribe(t.Context(), b, "billing", func(context.Context, handler.Message[string]) error {
			return handler.RetryAfter(time.Hour, errors.New("declined\n<b>"))
		}, &bus.SubscribeOptions{Window: 4})
		order := handler.Message[string]{Meta: handler.Meta{ID: "m-1", Key: "c-1"}}
		if err := errors.Join(err, topic.PublishMessages(t.Context(), b, slices.Repeat([]handler.Message[string]{order}, 9)...)); err != nil {
			t.Fatal(err)
		}
		go func() { _ = b.Run(t.Context()) }() // Close ends it
		time.Sleep(time.Minute)

		if b.Health(t.Context()) == nil {
			t.Error("Health does not name the stopped partition")
		}
		expect(t, h, "/readyz", "200 ok")
		const rest = `"age_seconds":60,"partition":0,"waiting":4,"id":"m-1","attempts":1,"error":"declined\n\u003cb\u003e"}`
		expect(t, h, "/stuckz", `200 [{"topic":"orders","subscription":"billing","in_flight":4,"oldest":{"key":"c-1",`+rest+
			`,"stuck":[{"key":"c-1","reason":"failing",`+rest+`]}]`)
	})
}
