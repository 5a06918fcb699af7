package memory_test

import (
	"crypto/rand"
	"testing"

	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestLogConforms(t *testing.T)   { transporttest.Run(t, named("log")) }
func TestQueueConforms(t *testing.T) { transporttest.Run(t, named("queue")) }

func named(mode string) transporttest.Broker {
	url := "memory://" + rand.Text() + "?mode=" + mode
	return transporttest.Broker{
		Log: mode == "log",
		Open: func(t *testing.T) transports.Transport {
			transport, err := transports.Open(t.Context(), url, nil)
			if err != nil {
				t.Fatal(err)
			}
			return transport
		},
	}
}
