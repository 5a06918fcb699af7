package wire

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
)

func everyField() *amqp.Delivery {
	at := time.Unix(1_767_323_045, 0)
	return &amqp.Delivery{
		ContentType: "text/plain", ContentEncoding: "gzip", CorrelationId: "c", ReplyTo: "r", Expiration: "600000", MessageId: "id",
		Type: "order.paid", UserId: "user", AppId: "shop", Priority: 7, Timestamp: at, Body: []byte("body"), Redelivered: true,
		Headers: amqp.Table{
			"bool": true, "i8": int8(-1), "u8": uint8(2), "i16": int16(-3), "u16": uint16(4), "i32": int32(-5), "u32": uint32(6), "i64": int64(-7),
			"f32": float32(1.5), "f64": 2.5, "decimal": amqp.Decimal{Scale: 2, Value: -314}, "text": "a\xff", "bytes": []byte{0, 1}, "time": at,
			"void": nil, "array": []any{"a", int32(1), amqp.Table{"deep": []any{}}},
		},
	}
}

func TestGoldenOriginal(t *testing.T) {
	var sample struct{ Stored []byte }
	golden, err := os.ReadFile("../../testdata/original-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(golden, &sample); err != nil {
		t.Fatal(err)
	}
	live := Format{}.Decode("t", everyField())
	if !live.Redelivered {
		t.Error("the broker's redelivered flag is lost")
	}
	if got := MarshalOriginal(&live.Message); string(got) != string(sample.Stored) {
		t.Errorf("it is written as %q, want %q", got, sample.Stored)
	}
	if got := UnmarshalOriginal(new(fields(live)), sample.Stored); !reflect.DeepEqual(got, live.Original) {
		t.Errorf("it is read as %+v, want %+v", got, live.Original)
	}
	for n := range len(sample.Stored) {
		if got := UnmarshalOriginal(&live.Message, sample.Stored[:n]); got != nil {
			t.Fatalf("its first %d bytes are read as %+v", n, got)
		}
	}
}

type unwrappingMarshaler struct{ Marshaler }

func (unwrappingMarshaler) Unmarshal(d amqp.Delivery) (*message.Message, error) {
	return message.NewMessage(d.MessageId, d.Body[1:]), nil
}

func TestStoredOriginalKeepsTheBodyThatAMarshalerChanged(t *testing.T) {
	live := Format{Marshaler: unwrappingMarshaler{}}.Decode("t", everyField())
	parked := fields(live)
	o := UnmarshalOriginal(&parked, MarshalOriginal(&live.Message)).(*original)
	if got := o.copyFor(&parked, "").Body; !o.readsAs(&parked) || string(got) != "body" {
		t.Errorf("its dead letter has the body %q", got)
	}
}

func FuzzStoredOriginal(f *testing.F) {
	live := Format{}.Decode("t", everyField())
	f.Add(MarshalOriginal(&live.Message))
	f.Add([]byte("kafka1:\x00\x00"))
	f.Add([]byte(originalPrefix + "F\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		m := fields(live)
		if m.Original = UnmarshalOriginal(&m, data); m.Original != nil && UnmarshalOriginal(&m, MarshalOriginal(&m)) == nil {
			t.Fatalf("%q is read, and cannot be stored again", data)
		}
	})
}
