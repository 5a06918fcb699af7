package kafka

import (
	"context"
	"strconv"

	"github.com/lanebus/lanebus/internal/observe"
	"github.com/lanebus/lanebus/transports"
)

// Describe implements [transports.Describer].
func (t *Transport) Describe() transports.Description {
	d := observe.At("kafka", t.cluster.seeds[0])
	d.ClientID = t.cluster.config.ClientID
	return d
}

// reportPartitions tells telemetry where a call's records go. Call it before the
// producer has them.
func reportPartitions(ctx context.Context, c *call) {
	watched := observe.PublishIn(ctx)
	if watched == nil {
		return
	}
	for i := range c.items {
		var route observe.Route
		if it := &c.items[i]; it.topic != nil && it.topic == c.items[0].topic {
			route.Partition = strconv.Itoa(int(it.partition))
		}
		watched.Routed(route)
	}
}
