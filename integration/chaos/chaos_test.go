package main

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

// The workers are this test binary, so the race detector covers them too.
func TestMain(m *testing.M) {
	if os.Getenv(roleVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestNothingIsLostRepeatedOrReorderedUnderFaults(t *testing.T) {
	for _, broker := range []string{"rabbitmq", "kafka"} {
		t.Run(broker, func(t *testing.T) {
			servers.NeedAll(t)
			err := run(t.Context(), settings{broker: broker, seed: rand.Uint64N(1e9), messages: 10_000, faults: 10, nodes: 3}, t.Output())
			if failed, ok := errors.AsType[*failure](err); ok {
				log, _ := os.ReadFile(filepath.Join(failed.dir, logName))
				t.Logf("the log ends:\n%s", log[max(0, len(log)-32<<10):])
			}
			if err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestTheSeedFixesTheSchedule(t *testing.T) {
	st := &stage{
		brokers: &servers.Cluster{Nodes: []*servers.Node{{Name: "a"}, {Name: "b"}, {Name: "c"}}}, database: &servers.Cluster{},
		relays: []*worker{{name: "d"}, {name: "e"}}, consumers: []*worker{{name: "f"}, {name: "g"}},
		brokerLinks: []link{{name: "h"}, {name: "i"}}, databaseLinks: []link{{name: "j"}, {name: "k"}},
	}
	same := func(a, b fault) bool {
		return a.kind == b.kind && a.target == b.target && a.hold == b.hold && a.gap == b.gap
	}
	first := st.schedule(1, 50)
	if len(first) != 50 || !slices.EqualFunc(first, st.schedule(1, 50), same) {
		t.Error("one seed gave two schedules")
	}
	if slices.EqualFunc(first, st.schedule(2, 50), same) {
		t.Error("two seeds gave one schedule")
	}
}
