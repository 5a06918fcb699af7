package transporttest_test

import (
	"crypto/rand"
	"testing"

	"github.com/lanebus/lanebus/transports"
	_ "github.com/lanebus/lanebus/transports/memory"
	"github.com/lanebus/lanebus/transports/transporttest"
)

func TestMemoryLogConforms(t *testing.T) {
	url := "memory://" + rand.Text()
	transporttest.Run(t, transporttest.Broker{
		Log: true,
		Open: func(t *testing.T) transports.Transport {
			transport, err := transports.Open(t.Context(), url, nil)
			if err != nil {
				t.Fatal(err)
			}
			return transport
		},
	})
}

func ExampleRun() {
	var t *testing.T // the test's own

	url := "memory://" + rand.Text() + "?mode=queue"
	transporttest.Run(t, transporttest.Broker{Open: func(t *testing.T) transports.Transport {
		transport, err := transports.Open(t.Context(), url, nil)
		if err != nil {
			t.Fatal(err)
		}
		return transport
	}})
}
