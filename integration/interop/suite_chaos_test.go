//go:build chaos

package interop_test

import (
	"testing"

	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func TestWatermillsSuitePassesAtFullSize(t *testing.T) {
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) { runSuite(t, broker, false) })
}
