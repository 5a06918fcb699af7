package kafka

import (
	"strings"

	"github.com/rcrowley/go-metrics"
)

// noMetrics spares every request the cost of sarama's meters, and the process
// the goroutine that they start and never stop.
type noMetrics struct{ metrics.Registry }

func (r noMetrics) GetOrRegister(name string, metric any) any {
	switch metric.(type) {
	case func() metrics.Meter:
		return metrics.NilMeter{}
	case func() metrics.Histogram:
		return metrics.NilHistogram{}
	case func() metrics.Counter:
		return metrics.NilCounter{}
	default:
		return r.Registry.GetOrRegister(name, metric)
	}
}

// muteFetchMeter covers the one meter that gets past noMetrics: while sarama
// sizes a fetch request, it registers it globally.
func muteFetchMeter(topic string) {
	metrics.GetOrRegister("consumer-fetch-rate-for-topic-"+strings.ReplaceAll(topic, ".", "_"), metrics.NilMeter{})
}
