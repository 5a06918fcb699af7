package telemetry

import (
	"go.opentelemetry.io/otel/metric"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
)

// parkedMetrics exist only for a subscription with Parking.
type parkedMetrics struct {
	keys, messages, bytes, moved metric.Int64Observable
	age                          metric.Float64Observable
}

func newParkedMetrics(in *instruments) *parkedMetrics {
	return &parkedMetrics{
		keys:     in.gauge("lanebus.subscription.parked.keys", "{key}", "Keys parked by any member, by reason."),
		messages: in.gauge("lanebus.subscription.parked.messages", unitMessage, "Messages of those keys."),
		bytes:    in.gauge("lanebus.subscription.parked.size", "By", "Bytes of those messages."),
		age:      in.age("lanebus.subscription.parked.age", "Age of the oldest of them."),
		moved:    in.counter("lanebus.subscription.parked.moved", unitMessage, "Messages that this process has parked."),
	}
}

// observe leaves the gauges out while the store cannot be read, so that none
// reads as 0. inStore is nil while the broker gives no lag.
func (m *parkedMetrics) observe(o metric.Observer, of metric.MeasurementOption, local *bus.ParkingStats, inStore *admin.ParkedLag) error {
	o.ObserveInt64(m.moved, local.Moved, of)
	if inStore == nil {
		inStore = &admin.ParkedLag{
			Keys: local.Keys, FailingKeys: local.FailingKeys, FatalKeys: local.FatalKeys,
			Messages: local.Messages, Bytes: local.Bytes, Oldest: local.Oldest,
		}
	}
	if inStore.Err != nil {
		return inStore.Err
	}
	for reason, n := range map[admin.ParkReason]int64{
		admin.ParkedBusy: inStore.Keys - inStore.FailingKeys - inStore.FatalKeys, admin.ParkedFailing: inStore.FailingKeys, admin.ParkedFatal: inStore.FatalKeys,
	} {
		o.ObserveInt64(m.keys, n, of, metric.WithAttributes(reasonKey.String(string(reason))))
	}
	age, _ := inStore.Age()
	o.ObserveInt64(m.messages, inStore.Messages, of)
	o.ObserveInt64(m.bytes, inStore.Bytes, of)
	o.ObserveFloat64(m.age, age.Seconds(), of)
	return nil
}
