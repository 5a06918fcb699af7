package publish

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/topology"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/wire"
)

// What is under testdata lives on brokers, and is shared with other releases.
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
	golden, err := os.ReadFile("../../testdata/wire-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(golden, &samples); err != nil || len(samples) != len(msgs) {
		t.Fatalf("read %d samples: %v", len(samples), err)
	}
	for name, sample := range samples {
		m := msgs[name]
		want := amqp.Publishing{ContentType: sample.ContentType, DeliveryMode: sample.DeliveryMode, Headers: sample.Headers}
		if sample.Body != "" {
			want.Body = []byte(sample.Body)
		}
		if got, err := new(wire.Encoder).Prepare(&m, false, false); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is written as %+v (%v), want %+v", name, got, err, want)
		}
		if got := (wire.Format{}).Decode("", &amqp.Delivery{Headers: want.Headers, Body: want.Body, ContentType: want.ContentType}); !reflect.DeepEqual(got.Message, m) {
			t.Errorf("%s is read as %+v, want %+v", name, got.Message, m)
		}
		if got := topology.RoutingKeys[new(Publisher).Bucket(m.Key)]; m.Key != "" && got != sample.RoutingKey {
			t.Errorf("%s has routing key %s, want %s", name, got, sample.RoutingKey)
		}
	}
}

func BenchmarkEncode(b *testing.B) {
	m := transports.Message{ID: strings.Repeat("i", 36), Key: "key", Time: time.Now(), Body: make([]byte, 256)}
	var e wire.Encoder
	for b.Loop() {
		p, _ := e.Prepare(&m, false, false)
		fingerprint("7", p.MessageId, p.Headers, p.Body)
	}
}
