package topology

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/transports"
)

// Processes of different releases find each other by these.
func TestSharedNamesMatchTheirGoldenSample(t *testing.T) {
	var got strings.Builder
	fmt.Fprintln(&got, "registration", registry, registryKey, registration{"orders", "billing", "legacy", "3"}.args())
	fmt.Fprintln(&got, "status", StatusExchange)
	fmt.Fprintln(&got, "pause", anyPaused.From, anyPaused.To)
	sub := transports.Subscription{Topic: "orders", Name: "billing"}
	fmt.Fprintf(&got, "paused %+v %v\n", anyPaused, switchArgs(PauseSwitch(sub)))
	fmt.Fprintf(&got, "tripwire %+v\n", tripwireTopology(sub))
	fmt.Fprintln(&got, "replies", ReplyQueue(transports.ReplyAddress{Client: "checkout", Instance: "I"}))
	fmt.Fprintf(&got, "witness %+v\n", sealOf(sub))
	fmt.Fprintln(&got, "broadcast", BroadcastFanout(sub.Topic), gateOf(sub.Topic), gateKey)
	golden, err := os.ReadFile("../../testdata/names-v1.txt")
	if err != nil || got.String() != strings.ReplaceAll(string(golden), "\r\n", "\n") {
		t.Errorf("the names are now:\n%s%v", &got, err)
	}
}
