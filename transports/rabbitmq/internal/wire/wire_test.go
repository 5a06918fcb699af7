package wire

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	watermillamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

func delivered(p amqp.Publishing) *amqp.Delivery {
	return &amqp.Delivery{Headers: maps.Clone(p.Headers), Body: p.Body, ContentType: p.ContentType}
}

func fields(d transports.Delivery) transports.Message {
	d.Original = nil
	return d.Message
}

func TestBuiltInFormatIsWatermills(t *testing.T) {
	theirs := message.NewMessage("id", []byte("body"))
	theirs.Metadata = message.Metadata{"tenant": "acme", "empty": "", "x-request-id": "r"}
	ours := transports.Message{ID: theirs.UUID, Body: theirs.Payload, Headers: theirs.Metadata}
	want, err := watermillamqp.DefaultMarshaler{}.Marshal(theirs)
	if got := new(Encoder).encode(&ours); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("we write %+v, and Watermill %+v (%v)", got, want, err)
	}
	if got := (Format{}).Decode("", delivered(want)); !reflect.DeepEqual(got.Message, ours) {
		t.Errorf("we read %+v, want %+v", got, ours)
	}
}

// FuzzHeaders checks that all we may publish comes back the same, by either format.
func FuzzHeaders(f *testing.F) {
	for _, name := range []string{"a", "CC", "x-death", "x-delivery-count", "content-type", "ce_id", "cloudEvents_id", "lanebus-dead-error"} {
		f.Add("id", "key\x00\xff", name, "value", []byte("body"), true, int64(1))
		f.Add("", "", name, "", []byte{}, false, int64(math.MaxInt32))
		f.Add("id", "key", name, strings.Repeat("v", 300), []byte{0}, true, int64(0))
	}
	f.Fuzz(func(t *testing.T, id, key, name, value string, body []byte, event bool, nanos int64) {
		m := transports.Message{Topic: "t", ID: id, Key: key, Body: body, Time: time.Unix(0, nanos).UTC(), Headers: map[string]string{name: value}}
		if event {
			m.Headers[transports.HeaderEventSpec] = "1.0"
		}
		// An event spelt the AMQP way is read the bus's way, which means the same.
		if transports.Check([]transports.Message{m}) != nil || name == amqpEventSpec && !event {
			return
		}
		plain := new(Encoder).encode(&m)
		custom, err := marshal(watermillamqp.DefaultMarshaler{}, plain)
		if err != nil || !reflect.DeepEqual(custom, plain) {
			t.Fatalf("Watermill's marshaler writes %+v (%v), and we write %+v", custom, err, plain)
		}
		for _, format := range []Format{{}, {Marshaler: watermillamqp.DefaultMarshaler{}}} {
			if got := format.Decode("t", delivered(plain)); got.Err != nil || !reflect.DeepEqual(fields(got), m) {
				t.Fatalf("got %+v, want %+v", got, m)
			} else if format.Marshaler == nil && got.Original != nil {
				t.Fatalf("our own %+v keeps its delivery in memory", m)
			}
		}
	})
}

// FuzzForeignHeaders checks that whatever arrives can be written as a dead letter.
func FuzzForeignHeaders(f *testing.F) {
	f.Add("name", []byte("value"), uint16(1), uint16(1), 1.5, uint8(2))
	f.Add(transports.HeaderKey, []byte{0}, uint16(60_000), uint16(0), math.NaN(), uint8(255))
	f.Add("x-first-death-"+strings.Repeat("n", 240), []byte("v"), uint16(1), uint16(9000), math.Inf(1), uint8(0))
	f.Add(transports.HeaderTime, []byte("yesterday"), uint16(1), uint16(500), 0.0, uint8(0))
	f.Fuzz(func(t *testing.T, name string, unit []byte, repeats, fillers uint16, number float64, scale uint8) {
		value := bytes.Repeat(unit[:min(len(unit), 16)], int(repeats))
		headers := amqp.Table{"nested": []any{amqp.Table{name[:min(len(name), MaxShortString)]: value}, number, amqp.Decimal{Scale: scale, Value: -1}, nil}}
		headers[name[:min(len(name), MaxShortString)]] = value
		for i := range int(fillers) {
			headers[strconv.Itoa(i)] = number
		}
		m := Format{}.Decode("t", &amqp.Delivery{Headers: headers}).Message
		for _, p := range []amqp.Publishing{new(Encoder).encode(&m), m.Original.(*original).copyFor(&m, "")} {
			for _, limit := range []int{defaultFrameBytes - frameReserve, 8192 - frameReserve} {
				fitHeaders(&p, limit)
				if err := checkPublishing(&p); err != nil || headerBytes(&p) > limit || len(p.Headers) > maxTableEntries {
					t.Fatalf("%d headers take %d bytes of %d: %v", len(p.Headers), headerBytes(&p), limit, err)
				}
			}
		}
	})
}

type brokenMarshaler struct{}

func (brokenMarshaler) Marshal(*message.Message) (amqp.Publishing, error) { panic("no") }
func (brokenMarshaler) Unmarshal(amqp.Delivery) (*message.Message, error) {
	return nil, errors.New("no")
}

func TestBrokenMarshalerIsAnErrorAndKeepsTheRawMessage(t *testing.T) {
	m := transports.Message{ID: "id", Key: "key", Body: []byte("raw")}
	plain := new(Encoder).encode(&m)
	if _, err := marshal(brokenMarshaler{}, plain); err == nil {
		t.Error("a panic is no error")
	}
	if got := (Format{Marshaler: brokenMarshaler{}}).Decode("", delivered(plain)); got.Err == nil || !reflect.DeepEqual(fields(got), m) {
		t.Errorf("got %+v", got)
	}
}
