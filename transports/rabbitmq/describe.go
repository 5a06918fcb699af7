package rabbitmq

import (
	"context"

	"github.com/lanebus/lanebus/internal/observe"
	"github.com/lanebus/lanebus/transports"
)

// Describe implements [transports.Describer].
func (t *Transport) Describe() transports.Description {
	return observe.At("rabbitmq", t.dialer.addresses[0])
}

// reportingRoutes tells telemetry the routing keys that routeOf picks.
func reportingRoutes(ctx context.Context, routeOf func(*transports.Message) route) func(*transports.Message) route {
	watched := observe.PublishIn(ctx)
	if watched == nil {
		return routeOf
	}
	return func(m *transports.Message) route {
		r := routeOf(m)
		watched.Routed(observe.Route{RoutingKey: r.key})
		return r
	}
}
