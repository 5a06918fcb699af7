package conn

import (
	"strings"

	"github.com/rcrowley/go-metrics"
)

// NoMetrics spares every request the cost of sarama's meters, and the process
// the goroutine that they start and never stop.
type NoMetrics struct{ metrics.Registry }

// GetOrRegister implements [metrics.Registry].
func (r NoMetrics) GetOrRegister(name string, metric any) any {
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

// MuteFetchMeter covers the one meter that gets past NoMetrics: while sarama
// sizes a fetch request, it registers it globally.
func MuteFetchMeter(topic string) {
	metrics.GetOrRegister("consumer-fetch-rate-for-topic-"+strings.ReplaceAll(topic, ".", "_"), metrics.NilMeter{})
}
