package topology

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/membership"
)

// What is under testdata lives on brokers, and is shared with other releases.
func TestTopologyMatchesItsGoldenSample(t *testing.T) {
	var got strings.Builder
	describe := func(title string, top set) {
		fmt.Fprintln(&got, "#", title)
		for _, e := range top.Exchanges {
			fmt.Fprintf(&got, "exchange %s %s internal=%t auto-delete=%t %v\n", e.Name, e.Kind, e.Internal, e.AutoDelete, e.Args)
		}
		for _, q := range top.Queues {
			fmt.Fprintln(&got, "queue", q.Name, q.Args)
		}
		for _, b := range top.Bindings {
			fmt.Fprintf(&got, "binding %s %q %s to-exchange=%t\n", b.From, b.Key, b.To, b.ToExchange)
		}
	}
	sub := transports.Subscription{Topic: "orders", Name: "billing"}
	for _, l := range []Layout{{partitions: 3, Prefetch: defaultPrefetch}, {}} {
		describe("settings", set{Exchanges: []exchange{settingsMarker(NamesOf(sub), l)}})
		describe("backlog", backlogTopology(sub, l))
	}
	describe("dead letters", deadLetterTopology(sub))
	describe("seats", slotTopology(NamesOf(sub), 3))
	for slot := range 9 {
		fmt.Fprintln(&got, "priorities of seat", slot, membership.Priorities(slot, 8))
	}
	sent, _ := json.Marshal(membership.Announcement{Version: membership.Version, Member: "M", Priorities: []int{2, 1, membership.NotConsuming}})
	fmt.Fprintf(&got, "claim %s\n", sent)
	golden, err := os.ReadFile("../../testdata/topology-v1.txt")
	if err != nil {
		t.Fatal(err)
	}
	if got.String() != strings.ReplaceAll(string(golden), "\r\n", "\n") {
		t.Errorf("the topology has changed to:\n%s", &got)
	}
}
