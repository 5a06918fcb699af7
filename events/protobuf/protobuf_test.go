package protobuf_test

import (
	"fmt"
	"log"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/lanebus/lanebus/events"
	"github.com/lanebus/lanebus/events/protobuf"
	"github.com/lanebus/lanebus/handler"
)

func ExampleCodec() {
	delayed := events.Type[*durationpb.Duration]{
		Name:  "shipping.parcel.Delayed",
		Codec: protobuf.Codec[*durationpb.Duration]{},
	}

	var meta handler.Meta
	body, err := delayed.Encode(&meta, durationpb.New(time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	delay, err := delayed.Decode(meta, body)
	fmt.Printf("%s %x %v %v\n", meta.ContentType, body, delay.AsDuration(), err)
	// Output: application/protobuf 083c 1m0s <nil>
}

var texts protobuf.Codec[*wrapperspb.StringValue]

func TestEmptyMessageIsAValueAndNilIsNot(t *testing.T) {
	body, err := texts.Encode(new(handler.Meta), &wrapperspb.StringValue{})
	if got, decodeErr := texts.Decode(handler.Meta{}, body); err != nil || decodeErr != nil || got == nil {
		t.Errorf("an empty message: got %v, %v, %v", got, err, decodeErr)
	}
	if _, err := texts.Encode(new(handler.Meta), nil); err == nil {
		t.Error("nil was encoded")
	}
}

func TestOnlyProtobufIsRead(t *testing.T) {
	for contentType, want := range map[string]bool{
		"": true, "application/octet-stream": true, "Application/X-Protobuf; messageType=a.B": true, "application/grpc+proto": true,
		"application/json": false, "application/protobuf+json": false, "text/plain": false,
	} {
		got, err := texts.Decode(handler.Meta{ContentType: contentType}, []byte("\n\x02hi"))
		if (err == nil) != want || want && got.GetValue() != "hi" {
			t.Errorf("%q: got %v, %v", contentType, got, err)
		}
	}
	if got, err := texts.Decode(handler.Meta{}, []byte("\n\x09cut")); err == nil || got != nil {
		t.Errorf("a cut body: got %v, %v", got, err)
	}
}

func TestInterfaceTypeIsAnErrorNotAPanic(t *testing.T) {
	var codec protobuf.Codec[proto.Message]
	_, encodeErr := codec.Encode(new(handler.Meta), nil)
	if _, err := codec.Decode(handler.Meta{}, nil); err == nil || encodeErr == nil {
		t.Fatalf("got %v and %v", encodeErr, err)
	}
}
