// Package conformance_test runs the transport suite on the real brokers.
package conformance_test

import (
	"log/slog"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	_ "github.com/lanebus/lanebus/transports/all"
	"github.com/lanebus/lanebus/transports/transporttest"
)

func TestTransportConforms(t *testing.T) {
	testenv.EachBroker(t, func(t *testing.T, b testenv.Broker) {
		transporttest.Run(t, transporttest.Broker{
			Log:       b.Log,
			TopicName: func(t *testing.T) string { return testenv.Name(t) },
			Open: func(t *testing.T) transports.Transport {
				transport, err := transports.Open(t.Context(), b.URL, slog.New(slog.NewTextHandler(t.Output(), nil)))
				if err != nil {
					t.Fatal(err)
				}
				return transport
			},
		})
	})
}
