package kafka_test

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/transports"
)

func TestParkedForeignRecordDeadLettersAsWholeAsALiveOne(t *testing.T) {
	r := shared(t, 1)
	r.declare()
	headers := []kgo.RecordHeader{{Key: "hop", Value: []byte("a")}, {Key: "null"}, {Key: "empty", Value: []byte{}}, {Key: "hop", Value: []byte("b")}}
	r.produce(&kgo.Record{Key: []byte{}, Value: []byte("body"), Headers: headers, Timestamp: time.Now().Add(-time.Hour)})
	var live transports.Delivery
	enough := errors.New("enough")
	r.wantError(r.transport.Tail(t.Context(), r.topic.Name, transports.Target{Start: transports.Earliest}, func() {}, func(d transports.Delivery) error {
		live = d
		return enough
	}), enough)
	parked := parking.Decode(r.transport, r.topic.Name, live.Key, parking.Encode(r.transport, &live, 0))

	r.must(r.transport.DeadLetter(t.Context(), r.sub, live.Message))
	r.must(r.transport.DeadLetter(t.Context(), r.sub, parked.Message))
	letters := r.records(r.sub.DeadLetters(), atLeast(2))
	want, got := letters[0], letters[1]
	if got.Key == nil || string(got.Value) != "body" || !reflect.DeepEqual(got.Headers, want.Headers) || !reflect.DeepEqual(got.Headers[:len(headers)], headers) {
		t.Errorf("the parked letter has key %#v and headers %q, and the live one %q", got.Key, got.Headers, want.Headers)
	}
}
