package bus_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

func TestCorrelationAndCausationPassToWhatAHandlerPublishes(t *testing.T) {
	type headers = map[string]string
	huge := strings.Repeat("x", 20_000)
	for name, test := range map[string]struct {
		incoming               transports.Message
		own                    handler.Meta
		correlation, causation string
	}{
		"first message":       {transports.Message{ID: "m"}, handler.Meta{}, "m", "m"},
		"later message":       {transports.Message{ID: "m", Headers: headers{"ce_correlationid": "c", "ce_causationid": "before"}}, handler.Meta{}, "c", "m"},
		"from Watermill":      {transports.Message{ID: "m", Headers: headers{"correlation_id": "w"}}, handler.Meta{}, "w", "m"},
		"no ID":               {transports.Message{}, handler.Meta{}, "", ""},
		"own fields":          {transports.Message{ID: "m"}, handler.Meta{CorrelationID: "c", CausationID: "d", Headers: headers{"correlation_id": "stale"}}, "c", "d"},
		"own headers":         {transports.Message{ID: "m"}, handler.Meta{Headers: headers{"ce_correlationid": "c", "ce_causationid": "d"}}, "c", "d"},
		"own Watermill ID":    {transports.Message{ID: "m"}, handler.Meta{Headers: headers{"correlation_id": "w"}}, "w", "m"},
		"too long to pass on": {transports.Message{ID: "m", Headers: headers{"correlation_id": huge}}, handler.Meta{}, "", "m"},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				s.handle(bus.SubscribeOptions{}, func(ctx context.Context, _ handler.Message[string]) error {
					ctx, cancel := context.WithTimeout(ctx, time.Minute)
					defer cancel()
					got := onTheWire(ctx, s.T, steps, handler.Message[string]{Meta: test.own, Data: "b1"}).Headers
					if got["ce_correlationid"] != test.correlation || got["correlation_id"] != test.correlation || got["ce_causationid"] != test.causation {
						s.Errorf("the headers are %.40q", got)
					}
					return nil
				})
				test.incoming.Topic, test.incoming.Body = steps.Name, []byte(`"a1"`)
				s.must(s.bus.Publish(s.Context(), test.incoming))
				synctest.Wait()
				s.want("a1")
			})
		})
	}
}
