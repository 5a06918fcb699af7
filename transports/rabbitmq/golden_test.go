package rabbitmq

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/membership"
)

// What is under testdata lives on brokers, and is shared with other releases.
func readGolden(t *testing.T, name string) []byte {
	t.Helper()
	golden, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return bytes.ReplaceAll(golden, []byte("\r\n"), []byte("\n"))
}

func TestWireMessagesMatchTheirGoldenSamples(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	msgs := map[string]transports.Message{
		"plain": {ID: "id-1", Key: "order-7", Time: at, Body: []byte(`{"total":5}`), Headers: map[string]string{
			"tenant": "acme", "content-type": "application/json", "CC": "not a route",
		}},
		"event": {ID: "id-2", Time: at, Body: []byte(`{}`), Headers: map[string]string{
			"ce_specversion": "1.0", "ce_id": "id-2", "ce_type": "order.paid", "ce_source": "/shop", "content-type": "application/json",
		}},
		"tombstone": {ID: "id-3", Key: "order-7", Tombstone: true},
	}
	var samples map[string]struct {
		RoutingKey, ContentType, Body string
		DeliveryMode                  uint8
		Headers                       amqp.Table
	}
	if err := json.Unmarshal(readGolden(t, "wire-v1.json"), &samples); err != nil || len(samples) != len(msgs) {
		t.Fatalf("read %d samples: %v", len(samples), err)
	}
	for name, sample := range samples {
		m := msgs[name]
		want := amqp.Publishing{ContentType: sample.ContentType, DeliveryMode: sample.DeliveryMode, Headers: sample.Headers}
		if sample.Body != "" {
			want.Body = []byte(sample.Body)
		}
		if got := new(encoder).encode(&m); !reflect.DeepEqual(got, want) {
			t.Errorf("%s is written as %+v, want %+v", name, got, want)
		}
		if got := (wireFormat{}).decode("", delivered(want)); !reflect.DeepEqual(got.Message, m) {
			t.Errorf("%s is read as %+v, want %+v", name, got.Message, m)
		}
		if got := routingKeys[new(Transport).bucket(m.Key)]; m.Key != "" && got != sample.RoutingKey {
			t.Errorf("%s has routing key %s, want %s", name, got, sample.RoutingKey)
		}
	}
}

func TestTopologyMatchesItsGoldenSample(t *testing.T) {
	var got strings.Builder
	describe := func(title string, top topology) {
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
	for _, l := range []layout{{partitions: 3, prefetch: defaultPrefetch}, {}} {
		describe("settings", topology{Exchanges: []exchange{settingsMarker(namesOf(sub), l)}})
		describe("backlog", backlogTopology(sub, l))
	}
	describe("dead letters", deadLetterTopology(sub))
	describe("seats", slotTopology(namesOf(sub), 3))
	for slot := range 9 {
		fmt.Fprintln(&got, "priorities of seat", slot, membership.Priorities(slot, 8))
	}
	sent, _ := json.Marshal(membership.Announcement{Version: membership.Version, Member: "M", Priorities: []int{2, 1, membership.NotConsuming}})
	fmt.Fprintf(&got, "claim %s\n", sent)
	if got.String() != string(readGolden(t, "topology-v1.txt")) {
		t.Errorf("the topology has changed to:\n%s", &got)
	}
}
