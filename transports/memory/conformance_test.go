package memory_test

import (
	"crypto/rand"
	"testing"

	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The log's run of the suite is the example in package transporttest.
func TestQueueConforms(t *testing.T) {
	url := "memory://" + rand.Text() + "?mode=queue"
	transporttest.Run(t, transporttest.Broker{Open: func(t *testing.T) transports.Transport {
		transport, err := transports.Open(t.Context(), url, nil)
		must(t, err)
		return transport
	}})
}
